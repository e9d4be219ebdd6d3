//! What a lesson's text and claims can say about its runs.
//!
//! A fact is a dotted path into a run's `--json` result, such as `primary.availability.minority`.
//! There are three additions: `primary.linearizable` is that check's result,
//! `primary.witness.linearizable` the summary of its violation, and `primary.failovers` a count.

use caplab_core::Run;
use caplab_report as figures;
use serde_json::{Value, json};

use crate::Error;

pub(super) struct Facts(Value);

impl Facts {
    pub(super) fn of<'a>(runs: impl Iterator<Item = (&'a str, &'a Run)>) -> Self {
        let describe = |(name, run): (&str, &Run)| {
            let mut facts = json!(run.result());
            facts["failovers"] = run.result().failovers_ms.len().into();
            for check in &run.result().checks {
                facts[check.name.name()] = check.result.into();
                if let Some(witness) = &check.witness {
                    facts["witness"][check.name.name()] = witness.summary.as_str().into();
                }
            }
            (name.to_owned(), facts)
        };
        Self(runs.map(describe).collect())
    }

    fn fact(&self, path: &str) -> Result<&Value, Error> {
        let fact = self.0.pointer(&format!("/{}", path.replace('.', "/")));
        fact.ok_or_else(|| format!("the runs have no `{path}`").into())
    }

    /// A number, a fact that is one, or a product of those.
    fn number(&self, product: &str) -> Result<f64, Error> {
        let factor = |text: &str| match text.parse() {
            Ok(number) => Ok(number),
            Err(_) => (self.fact(text)?.as_f64())
                .ok_or_else(|| format!("`{text}` is not a number").into()),
        };
        product.split(" * ").map(factor).product()
    }

    /// Whether a claim holds: `FACT is WORD`, or two numbers with `<`, `==`, `>=` or `>` between.
    pub(super) fn hold(&self, claim: &str) -> Result<bool, Error> {
        let words: Vec<_> = claim.splitn(3, ' ').collect();
        match words[..] {
            [fact, "is", word] => Ok(self.fact(fact)?.to_string().trim_matches('"') == word),
            [left, "<", right] => Ok(self.number(left)? < self.number(right)?),
            [left, "==", right] => Ok(self.number(left)? == self.number(right)?),
            [left, ">=", right] => Ok(self.number(left)? >= self.number(right)?),
            [left, ">", right] => Ok(self.number(left)? > self.number(right)?),
            _ => Err(format!("`{claim}` is not a claim").into()),
        }
    }

    /// `text` with each `{FACT}`, `{FACT|percent}`, `{FACT|time}` and `{FACT|count}` filled in.
    pub(super) fn fill_in(&self, text: &str) -> Result<String, Error> {
        let piece = |(position, piece): (usize, &str)| match piece.split_once('|') {
            _ if position % 2 == 0 => Ok(piece.to_owned()),
            Some((fact, "percent")) => self.number(fact).map(figures::percent),
            Some((fact, "time")) => self.number(fact).map(figures::time),
            Some((fact, "count")) => self.number(fact).map(|it| figures::count(it as u64)),
            _ => (self.fact(piece)?.as_str().map(str::to_owned))
                .ok_or_else(|| format!("`{piece}` is not text").into()),
        };
        text.split(['{', '}']).enumerate().map(piece).collect()
    }
}

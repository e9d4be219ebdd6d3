//! `caplab check`.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use caplab_core::Report;
use caplab_history::{
    Finding, History, Limits, Model, Value, Witness, apparent_initial, counted, read_value,
    txn::Consistency,
};
use clap::Args;
use serde::Serialize;

use super::{Error, arguments, output::Output};

/// About ten million operations.
const MAX_FILE_BYTES: u64 = 1 << 30;

const AFTER_HELP: &str = "\
Examples:
  caplab check results/history.jsonl --model cas-register
  caplab check store/latest/jepsen.log --model cas-register --initial 0
  caplab check store/*/history.edn --model kv --time-limit 10s --json
  caplab check history.edn --model list-append --consistency-models snapshot-isolation

Exit status: 0 all are valid, 1 one is invalid, 2 one cannot be read, 3 one is undecided.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// Histories from caplab or Jepsen: EDN, JSON, JSON Lines or log lines
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What they operate on: cas-register, kv, set, queue, mutex, counter, list-append or rw-register
    #[arg(long)]
    model: Model,
    /// What each key of a cas-register or kv holds at first, such as 0 [default: nothing]
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, value_parser = read_value)]
    initial: Option<Value>,
    /// What transactions must satisfy, such as read-committed, snapshot-isolation or serializable
    /// [default: strict-serializable]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    consistency_models: Vec<Consistency>,
    /// How long the search for a linearization may take for each file
    #[arg(long, value_name = "D", default_value = "1m", value_parser = arguments::duration)]
    time_limit: Duration,
    #[command(flatten)]
    output: Output,
}

/// Later ones take precedence in the exit status.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Conclusion {
    #[default]
    Valid,
    Unknown,
    Invalid,
    Error,
}

/// What became of one file.
#[derive(Default, Serialize)]
struct Checked {
    file: String,
    model: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consistency_models: Vec<&'static str>,
    result: Conclusion,
    /// Elle's names for what is wrong, if it has transactions and could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    anomalies: Option<Vec<String>>,
    /// Whether it is valid only in that no anomaly was found.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    write_order_open: bool,
    witness: Option<Witness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operations: Option<usize>,
    /// How many of the operations ended `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    succeeded: Option<usize>,
    /// Why it is unknown, or cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// Where it cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

impl Checked {
    fn finding(&self) -> (String, Result<(usize, Finding), String>) {
        let reason = self.reason.clone().unwrap_or_default();
        let finding = match (self.result, self.line) {
            (Conclusion::Error, Some(line)) => Err(format!("line {line}: {reason}")),
            (Conclusion::Error, None) => Err(reason),
            (Conclusion::Unknown, _) => Ok(Finding::Unknown(reason)),
            (Conclusion::Valid | Conclusion::Invalid, _) => Ok(self.witness.clone().into()),
        };
        let operations = self.operations.unwrap_or_default();
        (self.file.clone(), finding.map(|it| (operations, it)))
    }
}

impl Arguments {
    pub(crate) fn execute(&self) -> Result<ExitCode, Error> {
        if self.initial.is_some() && !self.model.has_initial_value() {
            let model = self.model;
            return Err(format!(
                "--initial is for cas-register and kv; a {model} has no initial value"
            )
            .into());
        }
        if !self.consistency_models.is_empty() && !self.model.has_transactions() {
            let model = self.model;
            return Err(format!(
                "--consistency-models is for list-append and rw-register; a {model} has no transactions"
            )
            .into());
        }
        self.output.prepare()?;
        let mut results = Vec::new();
        for path in &self.files {
            let checked = self.check(path);
            if checked.result == Conclusion::Error {
                eprint!("error: {checked}");
                self.output.show(&checked, &"")?;
            } else {
                self.output.show(&checked, &checked)?;
            }
            results.push(checked);
        }
        self.output.save_result(&results)?;
        let standard = standard(self.model.name(), &self.consistency_names());
        self.output
            .report(|| Report::of_histories(&standard, results.iter().map(Checked::finding)))?;
        Ok(ExitCode::from(
            match results.iter().map(|it| it.result).max() {
                Some(Conclusion::Valid) | None => 0,
                Some(Conclusion::Invalid) => 1,
                Some(Conclusion::Error) => 2,
                Some(Conclusion::Unknown) => 3,
            },
        ))
    }

    fn consistency_names(&self) -> Vec<&'static str> {
        match &self.consistency_models[..] {
            [] if self.model.has_transactions() => vec![Consistency::default().name()],
            given => given.iter().map(|it| it.name()).collect(),
        }
    }

    fn check(&self, path: &Path) -> Checked {
        let mut checked = Checked {
            file: path.display().to_string(),
            model: self.model.name(),
            consistency_models: self.consistency_names(),
            ..Checked::default()
        };
        let bytes = read_bounded(path).map_err(|error| (None, error.to_string()));
        let history = bytes.and_then(|bytes| {
            caplab_history::read(&bytes, self.model).map_err(|it| (Some(it.line), it.cause))
        });
        match history {
            Err((line, cause)) => {
                (checked.result, checked.line, checked.reason) =
                    (Conclusion::Error, line, Some(cause));
            }
            Ok(history) => {
                checked.operations = Some(history.operations().len());
                checked.succeeded = Some(history.operations().filter(|it| it.is_ok()).count());
                let initial = self.initial.clone().unwrap_or_default();
                let (models, limits) = (&self.consistency_models, Limits::time(self.time_limit));
                let verdict = self.model.judge(&history, &initial, models, limits);
                checked.write_order_open = verdict.is_order_open;
                let finding = verdict.finding;
                let anomalies = finding.witness().map(|it| it.anomalies.clone());
                checked.anomalies =
                    (self.model.has_transactions()).then(|| anomalies.unwrap_or_default());
                match finding {
                    Finding::Held => {}
                    Finding::Violated(mut witness) => {
                        witness.summary.extend(self.hint(&history, &witness));
                        (checked.result, checked.witness) = (Conclusion::Invalid, Some(witness));
                    }
                    Finding::Unknown(reason) => {
                        (checked.result, checked.reason) = (Conclusion::Unknown, Some(reason));
                    }
                }
            }
        }
        checked
    }

    /// A sentence about `--initial`, if the lack of it may be what `witness` shows.
    fn hint(&self, history: &History, witness: &Witness) -> Option<String> {
        if self.initial.is_some() || !self.model.has_initial_value() {
            return None;
        }
        let value = apparent_initial(history, &witness.operations.first()?.key)?;
        let argument = shell_escape::escape(serde_json::to_string(value).ok()?.into());
        Some(format!(
            " The value {value} was there before anything wrote it. If each key starts so, add `--initial {argument}`."
        ))
    }
}

/// What a history is judged as, such as `kv` or `list-append under serializable`.
fn standard(model: &str, consistency: &[&str]) -> String {
    match consistency {
        [] => model.to_owned(),
        names => format!("{model} under {}", names.join(" and ")),
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let (size, mut bytes) = (file.metadata()?.len(), Vec::new());
    if size <= MAX_FILE_BYTES {
        bytes.reserve(size as usize);
        // A pipe has no size until it is read.
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if size.max(bytes.len() as u64) > MAX_FILE_BYTES {
        return Err(io::Error::other("a history may be at most 1 GiB"));
    }
    Ok(bytes)
}

impl fmt::Display for Checked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, reason) = (&self.file, self.reason.as_deref().unwrap_or_default());
        let mut operations = counted(self.operations.unwrap_or(0) as u64, "operation");
        operations += &format!(
            ", judged as {}",
            standard(self.model, &self.consistency_models)
        );
        if self.result == Conclusion::Valid && self.succeeded == Some(0) {
            operations += "; none succeeded";
        }
        match (self.result, self.line) {
            (Conclusion::Error, Some(line)) => writeln!(out, "{file}:{line}: {reason}"),
            (Conclusion::Error, None) => writeln!(out, "{file}: {reason}"),
            (Conclusion::Valid, _) if self.write_order_open => writeln!(
                out,
                "{file}: valid ({operations}): no anomaly was found, but the order of some writes was left open, since the search ran out of steps"
            ),
            (Conclusion::Valid, _) => writeln!(out, "{file}: valid ({operations})"),
            (Conclusion::Unknown, _) => writeln!(out, "{file}: unknown ({operations}): {reason}"),
            (Conclusion::Invalid, _) => {
                write!(out, "{file}: invalid ({operations})")?;
                match &self.anomalies {
                    Some(names) => writeln!(out, ": {}", names.join(", "))?,
                    None => writeln!(out)?,
                }
                let witness = self
                    .witness
                    .iter()
                    .map(Witness::to_string)
                    .collect::<String>();
                witness
                    .lines()
                    .try_for_each(|line| writeln!(out, "  {line}"))
            }
        }
    }
}

//! The lessons, each a file of `lessons/`.
//!
//! A lesson names its runs, and its explanation is a template over their results. The right
//! prediction is whichever the runs bear out. What the text says of them in words is also written
//! as `claims`, and a lesson whose runs contradict one is not taught.

mod facts;
mod site;
mod text;

use std::collections::BTreeMap;

use caplab_core::{Run, Scenario};
use caplab_settings::find_name;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use self::facts::Facts;
pub use self::site::site;
use crate::{Error, Lab, prose::paragraphs};

macro_rules! lessons {
    ($($name:literal,)*) => {
        [$(($name, include_str!(concat!("../../lessons/", $name, ".toml"))),)*]
    };
}

const LESSONS: [(&str, &str); 16] = lessons![
    "cap",
    "choosing-consistency",
    "choosing-availability",
    "latency",
    "quorums",
    "asynchronous-replication",
    "memory-and-disk",
    "stale-reads",
    "clocks",
    "fencing",
    "tuning",
    "end-to-end",
    "in-sync-sets",
    "regions",
    "partial-partition",
    "rolling-restart",
];

/// A lesson, before its runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    #[serde(skip)]
    number: usize,
    #[serde(skip)]
    name: &'static str,
    title: String,
    summary: String,
    scenario: String,
    introduction: String,
    question: String,
    explanation: String,
    claims: Vec<String>,
    #[serde(rename = "choice")]
    choices: Vec<Choice>,
    #[serde(rename = "run")]
    runs: Vec<Variant>,
    exercise: Exercise,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    text: String,
    /// The claims that all hold if this is the right prediction.
    when: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Variant {
    /// What facts call it.
    name: String,
    label: String,
    #[serde(default)]
    set: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exercise {
    text: String,
    set: BTreeMap<String, String>,
    /// What the student will find, as claims about the run `tried`.
    claims: Vec<String>,
}

/// A lesson with its runs, and what follows from them. Its `Display` is the terminal's text.
pub struct Taught {
    lesson: Lesson,
    runs: Vec<Run>,
    /// The position of the prediction that came true.
    answer: usize,
    explanation: String,
    /// The command line of the exercise.
    command: String,
}

impl Lesson {
    /// The course, in order.
    pub fn all() -> Vec<Self> {
        let read = |((name, text), number)| Self {
            number,
            name,
            ..toml::from_str(text).expect("the built-in lessons are valid")
        };
        LESSONS.into_iter().zip(1..).map(read).collect()
    }

    /// The lesson with this number or name.
    pub fn find(wanted: &str) -> Result<Self, Error> {
        let mut all = Self::all().into_iter();
        match wanted.trim().parse::<i64>() {
            Ok(number) => (all.find(|it| it.number as i64 == number)).ok_or_else(|| {
                format!(
                    "there is no lesson {number}; they go from 1 to {}",
                    LESSONS.len()
                )
                .into()
            }),
            Err(_) => Ok(find_name("lesson", wanted, all.map(|it| (it.name, it)))?),
        }
    }

    /// Does its runs, with `seed` in place of its scenario's own if one is given.
    pub fn teach(&self, seed: Option<u64>) -> Result<Taught, Error> {
        let (scenario, seed) = self.scenario(seed)?;
        let run = |variant: &Variant| Ok(scenario.set_all(&variant.set)?.run(seed));
        let runs = self
            .runs
            .iter()
            .map(run)
            .collect::<Result<Vec<_>, Error>>()?;
        let facts = Facts::of(self.runs.iter().map(|it| &*it.name).zip(&runs));
        self.verify(&self.claims, &facts, seed)?;
        let mut answers = Vec::new();
        for (position, choice) in self.choices.iter().enumerate() {
            let findings = choice.when.iter().map(|it| facts.hold(it));
            if !findings.collect::<Result<Vec<_>, _>>()?.contains(&false) {
                answers.push(position);
            }
        }
        let [answer] = answers[..] else {
            return Err(format!(
                "lesson {}: {} predictions came true",
                self.name,
                answers.len()
            )
            .into());
        };
        Ok(Taught {
            explanation: facts.fill_in(&self.explanation)?,
            command: scenario.set_all(&self.exercise.set)?.command("run", seed),
            lesson: self.clone(),
            runs,
            answer,
        })
    }

    /// The labs that build on it.
    fn labs(&self) -> impl Iterator<Item = Lab> {
        Lab::all().into_iter().filter(|it| it.builds_on(self.name))
    }

    fn scenario(&self, seed: Option<u64>) -> Result<(Scenario, u64), Error> {
        let scenario = Scenario::named(&self.scenario)?;
        let seed = seed.unwrap_or(scenario.seed());
        Ok((scenario, seed))
    }

    fn verify(&self, claims: &[String], facts: &Facts, seed: u64) -> Result<(), Error> {
        for claim in claims {
            if !facts.hold(claim)? {
                return Err(format!(
                    "lesson {}: seed {seed} does not bear out `{claim}`",
                    self.name
                )
                .into());
            }
        }
        Ok(())
    }
}

impl Taught {
    /// Does the exercise, and fails unless it turns out as its text leads the student to expect.
    pub fn check_exercise(&self) -> Result<(), Error> {
        let lesson = &self.lesson;
        let (scenario, seed) = lesson.scenario(self.runs.first().map(|it| it.result().seed))?;
        let tried = scenario.set_all(&lesson.exercise.set)?.run(seed);
        let runs = lesson.runs.iter().map(|it| &*it.name).zip(&self.runs);
        lesson.verify(
            &lesson.exercise.claims,
            &Facts::of(runs.chain([("tried", &tried)])),
            seed,
        )
    }

    /// The position, from 0, of the prediction that came true.
    pub fn answer(&self) -> usize {
        self.answer
    }

    fn labelled_runs(&self) -> impl Iterator<Item = (&Variant, &Run)> {
        self.lesson.runs.iter().zip(&self.runs)
    }
}

impl Serialize for Taught {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lesson = &self.lesson;
        let runs = self
            .labelled_runs()
            .map(|(it, run)| json!({"label": it.label, "set": it.set, "result": run.result()}));
        let fields = json!({
            "number": lesson.number,
            "name": lesson.name,
            "title": lesson.title,
            "question": lesson.question,
            "answer": lesson.choices[self.answer].text,
            "explanation": paragraphs(&self.explanation),
            "runs": runs.collect::<Vec<_>>(),
            "exercise": self.command,
            "labs": Vec::from_iter(lesson.labs().map(|it| it.name())),
        });
        fields.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    // Linking it fills the catalog.
    use caplab_systems as _;

    use super::*;

    #[test]
    fn a_lesson_is_not_taught_from_runs_that_contradict_it() {
        let mut lesson = Lesson::find("fencing").unwrap();
        lesson.runs[0].set = lesson.runs[1].set.clone();
        let refusal = lesson.teach(None).err().unwrap().to_string();
        assert!(refusal.contains("does not bear out"), "{refusal}");
    }
}

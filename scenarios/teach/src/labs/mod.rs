//! The labs, each a folder of `labs/` with its `lab.toml` and its starters.
//!
//! A lab is graded in stages, and each stage is a scenario. No one scenario could tell a right node
//! from every shortcut: one that refuses everything is linearizable, and one that keeps its own
//! count is available.

mod grade;
mod language;
mod program;
mod text;

use std::collections::BTreeMap;

use caplab_settings::find_name;
use serde::{Deserialize, Serialize, Serializer};
use toml::{Table, Value};

pub use self::{
    grade::{Failure, Grade},
    language::Language,
    program::Program,
};
use crate::{Error, prose::paragraphs};

/// A lab's name, its file, and the main file of its starter in each of [`Language::ALL`].
type Files = (&'static str, &'static str, [&'static str; 4]);

macro_rules! labs {
    ($($name:literal,)*) => {
        [$((
            $name,
            labs!($name / "lab.toml"),
            [
                labs!($name / "main.py"),
                labs!($name / "main.mjs"),
                labs!($name / "main.go"),
                labs!($name / "main.rs"),
            ],
        ),)*]
    };
    ($name:literal / $file:literal) => {
        include_str!(concat!("../../labs/", $name, "/", $file))
    };
}

const LABS: [Files; 5] = labs![
    "unique-ids",
    "broadcast",
    "counter",
    "register",
    "durability",
];
const COMMON: &str = include_str!("../../labs/common.toml");

/// An exercise in code. Its `Display` is the task.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Lab {
    #[serde(skip_deserializing)]
    number: usize,
    #[serde(skip_deserializing)]
    name: &'static str,
    title: String,
    lessons: Vec<String>,
    #[serde(serialize_with = "as_paragraphs")]
    task: String,
    /// An example of each request, and of its reply.
    requests: Vec<[String; 2]>,
    #[serde(rename(deserialize = "stage"))]
    stages: Vec<Stage>,
    #[serde(skip)]
    starters: [&'static str; 4],
}

/// One of the scenarios that a node must pass.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    name: String,
    description: String,
    /// How many it runs, from 0 up.
    seeds: u64,
    #[serde(skip_serializing)]
    scenario: Table,
    /// By the name of the check that failed.
    #[serde(skip_serializing)]
    hints: BTreeMap<String, String>,
}

impl Lab {
    /// The labs, in order.
    pub fn all() -> Vec<Self> {
        let read = |((name, text, starters), number)| Self {
            number,
            name,
            starters,
            ..Self::parse(text).expect("the built-in labs are valid")
        };
        LABS.into_iter().zip(1..).map(read).collect()
    }

    /// Each stage gets the `scenario` and the `hints` of its lab, and then the common ones.
    fn parse(text: &str) -> Result<Self, Error> {
        let mut lab: Table = text.parse()?;
        let shared = ["scenario", "hints"].map(|key| lab.remove_entry(key));
        let mut shared = Table::from_iter(shared.into_iter().flatten());
        fill_in(&mut shared, &COMMON.parse()?);
        let stages = lab.get_mut("stage").and_then(Value::as_array_mut);
        for stage in stages.into_iter().flatten().filter_map(Value::as_table_mut) {
            fill_in(stage, &shared);
        }
        Ok(lab.try_into()?)
    }

    /// The lab with this number or name.
    pub fn find(wanted: &str) -> Result<Self, Error> {
        let mut all = Self::all().into_iter();
        let Ok(number) = wanted.trim().parse::<i64>() else {
            return Ok(find_name("lab", wanted, all.map(|it| (it.name, it)))?);
        };
        let unknown = format!("there is no lab {number}; they go from 1 to {}", LABS.len());
        Ok(all.find(|it| it.number as i64 == number).ok_or(unknown)?)
    }

    /// What commands call it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its stages, in the order in which they are graded.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    pub(crate) fn title(&self) -> &str {
        &self.title
    }

    /// The command that tells its task.
    pub fn command(&self) -> String {
        format!("caplab lab {}", self.name)
    }

    pub(crate) fn builds_on(&self, lesson: &str) -> bool {
        self.lessons.iter().any(|it| it == lesson)
    }
}

impl Stage {
    /// What results call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text of its scenario file, with `program` as the node.
    pub fn file(&self, program: &Program) -> String {
        let (description, files, command) =
            (&*self.description, &*program.files, &*program.command);
        let mut file = toml::toml! {
            description = description
            files = files
            node.command = command
        };
        fill_in(&mut file, &self.scenario);
        file.to_string()
    }

    /// What to try when `check` fails.
    pub fn hint(&self, check: &str) -> Option<String> {
        (self.hints.get(check)).map(|it| paragraphs(it).join("\n\n"))
    }
}

/// Gives `table` each key of `defaults` that it lacks, at any depth.
fn fill_in(table: &mut Table, defaults: &Table) {
    for (key, default) in defaults {
        match (table.get_mut(key), default) {
            (Some(Value::Table(inner)), Value::Table(defaults)) => fill_in(inner, defaults),
            (Some(_), _) => {}
            (None, _) => drop(table.insert(key.clone(), default.clone())),
        }
    }
}

fn as_paragraphs<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    paragraphs(text).serialize(serializer)
}

//! `caplab lab`.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use caplab_core::{Catalog, Programs, Verdict};
use caplab_teach::{Failure, Grade, Lab, Language, Program};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};

use super::{
    Error,
    arguments::{self, Jobs},
    output::{Output, about, exit_status, progress_bar, write_file},
    program::{self, quote},
};

const AFTER_HELP: &str = "\
Examples:
  caplab lab
  caplab lab broadcast
  caplab lab broadcast --start python
  caplab lab broadcast --grade broadcast
  caplab lab broadcast --bin ./node.rb --seeds 0..100

A failure is written to --out, or else to `grade` in the graded folder, or with --bin to NAME-grade.

Exit status: 0 the node passed, 1 it failed, 2 bad usage or it could not be run, 3 undecided.";

const FORMAT: u32 = 1;

#[derive(Args)]
#[command(
    after_help = AFTER_HELP,
    group = ArgGroup::new("action").args(["start", "grade", "bin"]).requires("name"),
    group = ArgGroup::new("grading").args(["grade", "bin"]),
    mut_arg("jobs", |it| it.requires("grading")),
)]
pub(crate) struct Arguments {
    /// A lab's name or number [default: list them]
    name: Option<String>,
    /// Write a starter in python, javascript, go or rust
    #[arg(long, value_name = "LANGUAGE")]
    start: Option<Language>,
    /// The folder for the starter [default: the lab's name]
    #[arg(
        long,
        value_name = "DIR",
        requires = "start",
        conflicts_with = "grading"
    )]
    into: Option<PathBuf>,
    /// Build and grade the starter's folder
    #[arg(long, value_name = "DIR")]
    grade: Option<PathBuf>,
    /// Grade any program instead
    #[arg(long, value_name = "PROGRAM")]
    bin: Option<PathBuf>,
    /// Run these seeds in every stage, instead of each stage's own few
    #[arg(long, value_name = "A..B", value_parser = arguments::seeds, requires = "grading")]
    seeds: Option<Range<u64>>,
    /// How much real time may go into shrinking a failure
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    #[arg(default_value = "5s", requires = "grading")]
    budget: Duration,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    output: Output,
    /// The arguments of the program of --bin
    #[arg(last = true, value_name = "ARGUMENT", requires = "bin", conflicts_with_all = ["start", "grade"])]
    arguments: Vec<String>,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let lab = self.name.as_deref().map(Lab::find).transpose();
        let lab = lab.map_err(|it| it as Error)?;
        self.output.prepare()?;
        let Some(lab) = lab else {
            let labs = Lab::all();
            let list = String::from_iter(labs.iter().map(Lab::entry));
            let text = format!("{list}\nFor the first task: {}\n", labs[0].command());
            return self
                .output
                .deliver(&labs, &text)
                .map(|()| ExitCode::SUCCESS);
        };
        let (program, usual) = match (self.start, &self.grade, &self.bin) {
            (_, Some(folder), _) => (Program::in_folder(folder), folder.join("grade")),
            (_, _, Some(path)) => {
                let usual = format!("{}-grade", lab.name());
                let found = program::Program::new(path, &self.arguments)?;
                (
                    Program::of_command(&found.folder, found.command),
                    usual.into(),
                )
            }
            (Some(language), ..) => return self.start(&lab, language),
            _ => return self.output.deliver(&lab, &lab).map(|()| ExitCode::SUCCESS),
        };
        let program = program.map_err(|it| it as Error)?;
        self.grade(
            &lab,
            &program,
            self.output.folder().unwrap_or(&usual),
            catalog,
        )
    }

    fn start(&self, lab: &Lab, language: Language) -> Result<ExitCode, Error> {
        let folder = self.into.clone().unwrap_or(lab.name().into());
        let files = lab.start(language, &folder).map_err(|it| it as Error)?;
        let grade = format!("{} --grade {}", lab.command(), quote(&folder));
        let text = format!(
            "Your code:   {}\nIts library: {}\n\n\
             It works while nothing fails. Grade it, to see what a fault does to it:\n\n  {grade}\n",
            folder.join(language.main_file()).display(),
            folder.join(language.library_file()).display(),
        );
        let files = Vec::from_iter(files.iter().map(|it| it.to_string_lossy()));
        let result = json!({"format": FORMAT, "lab": lab.name(), "files": files, "grade": grade});
        self.output.deliver(&result, &text)?;
        Ok(ExitCode::SUCCESS)
    }

    /// A failure's files go into `folder`.
    fn grade(
        &self,
        lab: &Lab,
        program: &Program,
        folder: &Path,
        catalog: &Catalog,
    ) -> Result<ExitCode, Error> {
        if let Some(Err(reason)) = Programs::linked().map(|it| (it.check)()) {
            let advice = leave_stages(lab, program, folder)?;
            return Err(format!("{reason}\n\n{advice}").into());
        }
        let scenarios = lab.scenarios(program, catalog).map_err(|it| it as Error)?;
        let (seeds, bar) = (self.seeds.clone(), progress_bar(0));
        let grade = lab.grade(scenarios, seeds, self.jobs.count(), |stage, done, all| {
            bar.set_length(all);
            bar.set_position(done);
            bar.set_message(format!("({})", stage.name()));
        });
        bar.set_message("(shrinking the failure)");
        let failure = grade.failure().map(|it| self.keep(&it, folder, catalog));
        bar.finish_and_clear();
        let mut result = summary(lab, &grade);
        let mut text = grade.to_string();
        match failure.transpose() {
            Ok(Some((fields, account))) => {
                result["failure"] = fields;
                text += &account;
            }
            Ok(None) if grade.verdict() == Verdict::Pass => {
                let harder = self.harder(lab);
                text += &format!("\n{}", grade.conclusion(&harder));
                result["harder"] = harder.into();
            }
            Ok(None) => {}
            Err(error) => {
                // The stages that passed still stand.
                eprintln!("{text}");
                return Err(error);
            }
        }
        self.output.deliver(&result, &text)?;
        Ok(exit_status(grade.verdict()))
    }

    /// The command that grades the same program with more seeds.
    fn harder(&self, lab: &Lab) -> String {
        let end = (self.seeds.as_ref()).map_or(0, |it| it.end.saturating_mul(10));
        let mut words = vec![lab.command()];
        for (option, path) in [("--grade", &self.grade), ("--bin", &self.bin)] {
            words.extend(path.iter().map(|it| format!("{option} {}", quote(it))));
        }
        words.push(format!("--seeds 0..{}", end.clamp(100, i64::MAX as u64)));
        if !self.arguments.is_empty() {
            words.push("--".to_owned());
            words.extend(self.arguments.iter().map(|it| quote(it.as_ref())));
        }
        words.join(" ")
    }

    /// Shrinks `failure`, writes its files, and tells of it as JSON and as text.
    fn keep(
        &self,
        failure: &Failure<'_>,
        folder: &Path,
        catalog: &Catalog,
    ) -> Result<(Value, String), Error> {
        fs::create_dir_all(folder).map_err(|error| about(folder, error))?;
        let [file, report] = ["failure.toml", "report.html"].map(|it| folder.join(it));
        let text = (failure.scenario).file_for(&failure.shrunk(self.budget), folder);
        save(&file, text.as_bytes())?;
        // What is shown comes from the file, so it is what a replay gives.
        let scenario = catalog.load(&file)?;
        let run = scenario.run(scenario.seed());
        let mut logs = Vec::new();
        for (node, log) in run.server_logs() {
            logs.push(format!("{node}.log"));
            save(&folder.join(format!("{node}.log")), log)?;
        }
        if let Some(refusal) = &run.result().refusal {
            let (account, file) = (failure.refusal(refusal), quote(&file));
            return Err(format!("{account}Replay: caplab run {file}").into());
        }
        write_file(&folder.join("history.jsonl"), |it| run.write_history(it))?;
        save(&report, run.report().html().as_bytes())?;
        let fields = json!({
            "stage": failure.stage.name(),
            "seed": failure.seed,
            "check": failure.check,
            "hint": failure.hint(),
            "scenario": file.to_string_lossy(),
            "report": report.to_string_lossy(),
            "result": run.result(),
        });
        let (account, logs) = (failure.account(&run), logs.join(", "));
        let report = report.display();
        let text = format!("\n{account}\nReport: {report}, beside {logs}\n");
        Ok((fields, text))
    }
}

/// For a machine that cannot grade: writes each stage as a file, and says how to run those.
fn leave_stages(lab: &Lab, program: &Program, folder: &Path) -> Result<String, Error> {
    fs::create_dir_all(folder).map_err(|error| about(folder, error))?;
    let mut advice = "So nothing was graded. You can still run one seed of each stage in real \
        time, unless it has a power loss:\n"
        .to_owned();
    for stage in lab.stages() {
        let file = folder.join(format!("{}.toml", stage.name()));
        save(&file, stage.file(program).as_bytes())?;
        advice += &format!("\n  caplab run --real {}", quote(&file));
    }
    Ok(advice)
}

fn summary(lab: &Lab, grade: &Grade<'_>) -> Value {
    let stages = grade.stages().map(|(stage, sweep)| {
        json!({"name": stage.name(), "verdict": sweep.verdict(), "runs": sweep.runs})
    });
    json!({
        "format": FORMAT,
        "lab": lab.name(),
        "verdict": grade.verdict(),
        "runs": grade.runs(),
        "stages": Vec::from_iter(stages),
    })
}

fn save(path: &Path, content: &[u8]) -> Result<(), Error> {
    write_file(path, |file| file.write_all(content))
}

//! The help of a user's own program, which has neither our name nor our scenarios.

use std::path::Path;

use caplab_core::Catalog;
use clap::Command;

pub(super) fn for_own_program(command: Command, catalog: &Catalog) -> Command {
    let program = catalog.program().unwrap_or_default();
    let name = Path::new(program)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let scenario = catalog.scenarios().next().unwrap_or("mine.toml");
    let examples = format!(
        "Examples:
  {program} sweep {scenario} --seeds 0..1000
  {program} hunt {scenario} --budget 5m
  {program} shrink {scenario} --seed 17 -o small.toml
  {program} run small.toml --out results

{}",
        without_examples(&command)
    );
    let has_course = catalog.named("cap-partition").is_ok();
    command
        .name(name.into_owned())
        .after_help(examples)
        .mut_subcommands(|it| {
            let (rest, is_hidden) = (
                without_examples(&it),
                it.get_name() == "learn" && !has_course,
            );
            it.after_help(rest).hide(is_hidden)
        })
}

/// What follows the options of `command`, after its first paragraph.
fn without_examples(command: &Command) -> String {
    let text = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    text.split_once("\n\n").unwrap_or_default().1.to_owned()
}

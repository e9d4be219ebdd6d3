//! The testbed knows no bundled system.

use std::{collections::BTreeSet, process::Command};

/// Every other crate of this workspace is a bundled system, or knows one.
const TESTBED: &str = "caplab caplab-core caplab-env caplab-faults caplab-guest caplab-history \
    caplab-journal caplab-process caplab-programs caplab-report caplab-settings caplab-sim \
    caplab-teach";

/// The crates that `cargo tree` lists for these arguments.
fn crates_in(arguments: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["tree", "--frozen", "--prefix", "none"]);
    let output = cargo.args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let tree = String::from_utf8(output.stdout).unwrap();
    let names = tree.lines().filter_map(|it| it.split(' ').next());
    names.map(str::to_owned).collect()
}

/// The bundled systems among them.
fn systems_in(arguments: &str) -> BTreeSet<String> {
    let mut names = crates_in(arguments);
    names.retain(|name| name.starts_with("caplab") && !TESTBED.split(' ').any(|it| it == name));
    names
}

#[test]
fn only_the_feature_programs_brings_the_tracer() {
    let has_it = |arguments| crates_in(arguments).contains("caplab-guest");
    assert!(has_it("--package caplab --edges no-dev"));
    assert!(!has_it(
        "--package caplab --edges no-dev --no-default-features"
    ));
    assert!(!has_it("--package caplab-core --all-features"));
}

#[test]
fn core_history_and_report_depend_on_no_bundled_system() {
    for name in ["core", "history", "report"] {
        let systems = systems_in(&format!("--package caplab-{name} --all-features"));
        assert!(systems.is_empty(), "caplab-{name} depends on {systems:?}");
    }
}

#[test]
fn only_the_default_features_bring_the_bundled_systems() {
    assert!(systems_in("--package caplab --edges no-dev").contains("caplab-kafka"));
    let systems = systems_in("--package caplab --edges no-dev --no-default-features");
    assert!(
        systems.is_empty(),
        "the testbed alone depends on {systems:?}"
    );
}

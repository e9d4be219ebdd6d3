//! Reproduces the verdicts of published histories, which are kept beside the repository.

use std::io::Write;
use std::path::Path;

use caplab_history::{Limits, Model, read};

#[test]
fn published_verdicts_are_reproduced() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/histories");
    let Ok(verdicts) = std::fs::read_to_string(folder.join("verdicts.tsv")) else {
        // Written directly, because the harness hides what a passing test prints.
        writeln!(
            std::io::stderr(),
            "SKIPPED published_verdicts_are_reproduced: ../shared/histories is absent"
        )
        .unwrap();
        return;
    };
    let rows: Vec<Vec<_>> = verdicts
        .lines()
        .skip(1)
        .map(|row| row.split('\t').collect())
        .collect();
    assert!(!rows.is_empty());
    for row in rows {
        let [path, model, expected] = row[..] else {
            panic!("malformed row {row:?}")
        };
        let model: Model = model.parse().unwrap();
        let history = read(&std::fs::read(folder.join(path)).unwrap(), model)
            .unwrap_or_else(|error| panic!("{path}: {error}"));
        let finding = model.check(&history, Limits::steps(10_000_000));
        assert_eq!(
            finding.name(),
            if expected == "valid" {
                "held"
            } else {
                "violated"
            },
            "{path}"
        );
        if let Some(witness) = finding.witness() {
            assert!(
                (1..=10).contains(&witness.operations.len()),
                "{path}: {witness}"
            );
        }
    }
}

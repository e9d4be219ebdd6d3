//! Reproduces the verdicts of published histories, which are kept beside the repository.

use std::io::Write;
use std::path::Path;

use caplab_history::{Limits, Model, Value, read};

#[test]
fn published_verdicts_are_reproduced() {
    reproduce("verdicts.tsv");
}

#[test]
fn published_verdicts_of_transactions_and_counters_are_reproduced() {
    reproduce("more-verdicts.tsv");
}

fn reproduce(list: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/histories");
    let Ok(verdicts) = std::fs::read_to_string(folder.join(list)) else {
        // Written directly, because the harness hides what a passing test prints.
        writeln!(
            std::io::stderr(),
            "SKIPPED the published verdicts of {list}: ../shared/histories is absent"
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
        let (path, model, consistency, expected) = match row[..] {
            [path, model, expected] | [path, model, "", expected] => (path, model, None, expected),
            [path, model, name, expected] => (path, model, Some(name.parse().unwrap()), expected),
            _ => panic!("malformed row {row:?}"),
        };
        let model: Model = model.parse().unwrap();
        let history = read(&std::fs::read(folder.join(path)).unwrap(), model)
            .unwrap_or_else(|error| panic!("{path}: {error}"));
        let limits = Limits::steps(10_000_000);
        let finding = model.check_under(&history, &Value::Nil, consistency.as_slice(), limits);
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

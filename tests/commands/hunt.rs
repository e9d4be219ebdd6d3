//! `caplab hunt`.

use crate::Folder;

const PLANTED: &str = "hunt zookeeper-chaos --plant orphan-kept --runs 500";

#[test]
fn a_find_is_shrunk_into_a_file_that_fails_the_same_way() {
    let folder = Folder::new();
    let hunt = folder.caplab(&format!("{PLANTED} --json -o small.toml --out results"));
    let found = hunt.json();
    assert_eq!((hunt.status, &found["found"]), (1, &true.into()));
    assert_eq!(
        (&found["format"], &found["file"]),
        (&1.into(), &"small.toml".into())
    );
    let run = folder.caplab("run small.toml --json");
    assert_eq!(
        (run.status, &run.json()["digest"]),
        (1, &found["result"]["digest"])
    );
    assert!(folder.read("small.toml").matches("[[fault]]").count() <= 6);
    assert_eq!(
        folder.read("results/scenario.toml"),
        folder.read("small.toml")
    );
    assert!(
        folder
            .read("results/report.html")
            .contains(found["check"].as_str().unwrap())
    );
    assert_eq!(folder.caplab("run small.toml --set plant=[]").status, 0);
}

#[test]
fn any_number_of_jobs_gives_the_same_file_and_none_is_overwritten() {
    let folder = Folder::new();
    for jobs in [1, 3] {
        let hunt = folder.caplab(&format!("{PLANTED} --seed 5 --no-shrink --jobs {jobs}"));
        assert!(
            hunt.stdout
                .contains("Replay: caplab run zookeeper-chaos-found"),
            "{}",
            hunt.stdout
        );
    }
    assert_eq!(
        folder.read("zookeeper-chaos-found.toml"),
        folder.read("zookeeper-chaos-found-2.toml")
    );
    assert_eq!(folder.caplab("run zookeeper-chaos-found.toml").status, 1);
}

#[test]
fn a_hunt_that_finds_nothing_writes_nothing() {
    let folder = Folder::new();
    let hunt = folder.caplab("hunt zookeeper-chaos --runs 20 --json -o small.toml");
    let result = hunt.json();
    assert_eq!(
        (hunt.status, &result["found"], &result["runs"]),
        (0, &false.into(), &20.into())
    );
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_reused_folder_keeps_its_scenario_and_loses_its_old_report() {
    let folder = Folder::new();
    let found =
        folder.caplab("hunt zookeeper-chaos --plant half-is-majority --no-shrink --out out");
    assert_eq!(found.status, 1);
    let before = folder.read("out/scenario.toml");
    for options in ["--out out", "-o ./out/scenario.toml"] {
        let hunt = folder.caplab(&format!("hunt out/scenario.toml {options}"));
        assert_eq!(hunt.status, 2);
        assert!(hunt.stderr.contains("is hunted in"), "{}", hunt.stderr);
    }
    assert!(folder.0.path().join("out/report.html").exists());
    assert_eq!(
        folder
            .caplab("hunt zookeeper-chaos --runs 3 --out out")
            .status,
        0
    );
    assert!(!folder.0.path().join("out/report.html").exists());
    assert_eq!(folder.read("out/scenario.toml"), before);
}

#[test]
fn without_chaos_it_says_how_to_get_faults() {
    let folder = Folder::new();
    folder.write("calm.toml", "duration = '2s'\nworkload.kind = 'znode'");
    let calm = folder.caplab("hunt calm.toml --runs 2 --json");
    assert!(calm.stderr.contains("--set chaos={}"), "{}", calm.stderr);
    assert_eq!(calm.json()["faults"]["planned"], 0);
    let stormy = folder.caplab("hunt calm.toml --runs 4 --json --set chaos={}");
    assert!(stormy.json()["faults"]["struck"].as_u64() > Some(0));
}

#[test]
fn bad_usage_is_refused_before_any_run() {
    let folder = Folder::new();
    folder.write("server.py", "print(1)");
    for (options, cause) in [
        ("--runs 0", "a whole number from 1"),
        ("--runs 5 --budget 1s", "cannot be used with"),
        ("--budget 60", "has no unit"),
        ("-o server.py", "would replace this file"),
        ("--out server.py", "where a folder is needed"),
        ("--plant orphan-kep", "did you mean `orphan-kept`"),
    ] {
        let hunt = folder.caplab(&format!("hunt zookeeper-chaos {options}"));
        assert_eq!(hunt.status, 2, "{options}");
        assert!(hunt.stderr.contains(cause), "{}", hunt.stderr);
    }
}

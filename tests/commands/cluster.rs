//! The scripts of `cluster/`, with stand-ins for the schedulers' commands.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::{Finished, Folder};

const SWEEP: &str = "out calm.toml --seeds 0..2";

impl Folder {
    /// Makes `name` a command that scripts run in this folder find first.
    fn stand_in(&self, name: &str, script: &str) {
        self.write(name, format!("#!/bin/sh\n{script}\n"));
        let executable = fs::Permissions::from_mode(0o755);
        fs::set_permissions(self.0.path().join(name), executable).unwrap();
    }

    fn script(&self, name: &str, line: &str, variables: &[(&str, &str)]) -> Finished {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("cluster");
        let path = format!("{}:{}", self.0.path().display(), env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.arg(script.join(name)).args(line.split_whitespace());
        command.envs(variables.iter().copied()).env("PATH", path);
        command.current_dir(&self.0).output().unwrap().into()
    }
}

#[test]
fn a_slurm_task_is_requeued_only_for_a_passing_trouble_and_not_for_ever() {
    let folder = Folder::new();
    folder.write("calm.toml", crate::shards::CALM);
    folder.stand_in("scontrol", "echo \"$@\"");
    let task = |line, restarts| {
        let variables = [
            ("CAPLAB", env!("CARGO_BIN_EXE_caplab")),
            ("SLURM_ARRAY_JOB_ID", "7"),
            ("SLURM_ARRAY_TASK_ID", "1"),
            ("SLURM_ARRAY_TASK_COUNT", "2"),
            ("SLURM_RESTART_COUNT", restarts),
        ];
        let finished = folder.script("sweep.sbatch", line, &variables);
        (finished.status, finished.stdout.contains("requeue 7_1"))
    };
    let lock = folder.lock("out/shard-1");
    assert_eq!(task(SWEEP, "0"), (75, true));
    assert_eq!(task(SWEEP, "6"), (75, false));
    lock.unlock().unwrap();
    assert_eq!(task(SWEEP, "1"), (0, false));
    assert_eq!(task("out absent.toml --seeds 0..2", "0"), (2, false));
}

#[test]
fn a_pod_passes_on_a_passing_trouble_and_only_bad_usage_fails_the_job() {
    let job = include_str!("../../cluster/sweep-job.yaml");
    let rules = Vec::from_iter(job.lines().filter(|it| it.contains("onExitCodes")));
    assert!(matches!(rules[..], [rule] if rule.ends_with("{operator: In, values: [2]}")));
    let script = job.split("- |").nth(1).unwrap();
    let script = script.split("resources:").next().unwrap();
    for (status, expected) in [(0, 0), (1, 0), (3, 0), (2, 2), (75, 75)] {
        let script = format!("caplab() {{ return {status}; }}\n{script}");
        let pod = Command::new("sh").args(["-c", &script]).status().unwrap();
        assert_eq!(pod.code(), Some(expected));
    }
}

#[test]
fn the_wait_for_a_job_ends_when_the_job_does() {
    let folder = Folder::new();
    folder.stand_in("sleep", "");
    // Each call gives the next answer, and fails on `away` or when there is none left.
    folder.stand_in(
        "kubectl",
        "read -r answer < answers && tail -n +2 answers > rest && mv rest answers &&\n\
         [ \"$answer\" != away ] && echo \"$answer\"",
    );
    for (answers, status) in [
        ("\naway\nSuspended\nSuccessCriteriaMet Complete\n", 0),
        ("\nFailureTarget\nFailureTarget Failed\n", 1),
        ("", 2),
    ] {
        folder.write("answers", answers);
        assert_eq!(folder.script("await-job", "sweep", &[]).status, status);
        assert_eq!(folder.read("answers"), "");
    }
}

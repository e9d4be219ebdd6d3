//! The data directory of an agent that was killed with three events in its spool.

use std::{fs, path::Path};

use caplab_journal::files::{self, Stored};
use futures::future::ready;

use super::{following, in_a_folder, source_of, wait_for};
use crate::{
    Config,
    control::{Assignment, flow_of},
    run_until,
    spool::Spool,
};

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

#[test]
fn a_directory_of_format_1_gives_its_flows_its_place_and_its_events() {
    in_a_folder(async |env, folder| {
        let data = folder.join("data");
        copy(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"),
            &data,
        );

        let Stored::Intact(flows) = files::read(env, data.join("flows")).await.unwrap() else {
            panic!("the flows are not intact");
        };
        let flow = flow_of(&serde_json::from_slice::<Assignment>(&flows).unwrap()["app"]).unwrap();
        let spool = Spool::open(env, &data.join("nodes/app"), 1 << 20)
            .await
            .unwrap();
        let cursor = spool.bookmark().unwrap().cursor.clone().unwrap();
        assert!(source_of(env, &flow).resume(&cursor));

        let mut config = Config::new("web-1", data);
        config.flows.insert("app".to_owned(), following(folder));
        let written = |name| fs::read(folder.join("out").join(name)).unwrap_or_default();
        let stop = wait_for(env, || written("web-1.app.00000001.log") == b"one\nthree\n");
        run_until(env.clone(), config, Box::pin(stop))
            .await
            .unwrap();
        assert!(written("web-1.app.00000001.dead").ends_with(b"-1\tnot-utf8\t\xff\n"));
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    in_a_folder(async |env, folder| {
        fs::write(folder.join("agent.format-2"), "").unwrap();
        let outcome = run_until(
            env.clone(),
            Config::new("web-1", folder),
            Box::pin(ready(())),
        )
        .await;
        assert!(outcome.unwrap_err().to_string().contains("newer release"));
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    });
}

//! Both ends of the status pipe, with this test's own program as the child.

use std::{env, thread::sleep, time::Duration};

use caplab_process::{Process, Status, report_role};

const NAME: &str = "a_child_reports_its_roles_and_its_panic";

#[test]
fn a_child_reports_its_roles_and_its_panic() {
    if env::var_os("IS_THE_CHILD").is_some() {
        report_role('F', 1);
        report_role('L', 2);
        panic!("a broken invariant");
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    let program = env::current_exe().unwrap();
    let command = ["env", "IS_THE_CHILD=1", program.to_str().unwrap(), NAME].map(String::from);
    let mut child = Process::start(&command, log.path()).unwrap();
    while child.exit_status().is_none() {
        sleep(Duration::from_millis(10));
    }
    for (role, epoch) in [('F', 1), ('L', 2)] {
        assert_eq!(child.next_status(), Some(Status::Role { role, epoch }));
    }
    let Some(Status::<char>::Panic(text)) = child.next_status() else {
        panic!("no panic was reported");
    };
    assert!(
        text.contains("child.rs:") && text.ends_with(": a broken invariant"),
        "{text}"
    );
    assert_eq!(child.next_status::<char>(), None);
}

//! What a guest cannot reach. Each target is a file or a server of the test's own.

use std::{
    env, fs,
    io::ErrorKind,
    net::{TcpListener, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
};

use crate::rig::{program, run, shell};

fn own_folder() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn it_writes_only_in_its_own_folders() {
    let folder = own_folder();
    fs::write(folder.path().join("file"), "kept\n").unwrap();
    let mut command = shell(
        r#"exec 2>/dev/null; cat "$CAPLAB_FILES/file"; ln -s "$CAPLAB_FILES" link
        for path in "$CAPLAB_FILES/file" "$CAPLAB_FILES/new" link/new ../new /new new /tmp/new; do
            (echo lost >"$path") && echo "$path"
        done"#,
    );
    command.files = folder.path().to_owned();
    assert_eq!(run(&command, &[]).lines, ["kept", "new", "/tmp/new"]);
    assert_eq!(
        fs::read_to_string(folder.path().join("file")).unwrap(),
        "kept\n"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn it_reaches_no_real_socket() {
    let mut command = program(|| {
        let real = env::var("REAL").unwrap();
        println!("{:?}", TcpStream::connect(real).unwrap_err().kind());
        env::set_current_dir(env::var("CAPLAB_FILES").unwrap()).unwrap();
        println!("{:?}", UnixStream::connect("socket").unwrap_err().kind());
        // It has no ninth host.
        println!(
            "{:?}",
            TcpStream::connect("127.1.0.9:7").unwrap_err().kind()
        );
        let _own = UnixListener::bind("/tmp/own").unwrap();
        println!("{}", UnixStream::connect("/tmp/own").is_ok());
    });
    // The path of a socket must be short.
    let folder = tempfile::tempdir().unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(folder.path().join("socket")).unwrap();
    command.files = PathBuf::from(folder.path());
    command.variables = vec![("REAL".to_owned(), tcp.local_addr().unwrap().to_string())];
    let lines = run(&command, &[]).lines;
    assert_eq!(
        lines,
        [
            "ConnectionRefused",
            "NotFound",
            "NetworkUnreachable",
            "true"
        ]
    );
    tcp.set_nonblocking(true)
        .and(unix.set_nonblocking(true))
        .unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_kernel_that_forbids_tracing_gives_the_cause() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

    crate::rig::require_guests();
    let trial = std::thread::spawn(|| {
        let (rules, denied) = (
            [(libc::SYS_ptrace, Vec::new())].into(),
            SeccompAction::Errno(1),
        );
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, TargetArch::x86_64);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        caplab_guest::check().unwrap_err().to_string()
    });
    let message = trial.join().unwrap();
    assert!(
        message.contains("Operation not permitted") && message.contains("ptrace"),
        "{message}"
    );
}

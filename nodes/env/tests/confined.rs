//! A confined disk, while a link comes and goes under it.
#![expect(
    clippy::disallowed_methods,
    reason = "the test plays another program on the same disk"
)]

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::symlink,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use caplab_env::real;

#[test]
fn a_link_that_appears_between_the_check_and_the_open_is_not_followed() {
    for swapped in ["logs", "logs/a"] {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for side in ["inside", "outside"] {
            fs::create_dir_all(root.join(side).join("logs")).unwrap();
            fs::write(root.join(side).join("logs/a"), side).unwrap();
        }
        let (inside, outside) = (root.join("inside"), root.join("outside"));
        let (file, is_swapped) = (inside.join("logs/a"), AtomicBool::new(false));
        let permit = move |_: &Path, real: &Path| {
            if !is_swapped.swap(true, Ordering::Relaxed) {
                fs::rename(inside.join(swapped), inside.join("moved")).unwrap();
                symlink(outside.join(swapped), inside.join(swapped)).unwrap();
            }
            real.starts_with(&inside)
        };
        let attempts = real::run(async |env| {
            let disk = env.disk().confined(permit);
            assert!(disk.create(&file).await.is_err());
            disk.open_read_only(&file).await.map(drop).unwrap_err()
        });
        assert_eq!(attempts.unwrap().kind(), ErrorKind::CrossesDevices);
        assert_eq!(fs::read(root.join("outside/logs/a")).unwrap(), b"outside");
    }
}

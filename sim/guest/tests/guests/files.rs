//! A guest's directory on the simulated disk.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    os::unix::fs::FileExt,
    thread,
    time::Instant,
};

use caplab_faults::{Cue, Effect, Happening, Kind};
use caplab_guest::{Command, Ending};
use caplab_sim::Hardware;
use rustix::mm::{MapFlags, MsyncFlags, ProtFlags, mmap, msync};

use crate::rig::{SECOND, fault, idle, options, program, run, run_with, shell};

/// What the second life prints, over many seeds.
fn outcomes(command: &Command, kind: Kind, hardware: Hardware) -> BTreeSet<String> {
    let outcome = |seed| {
        let options = caplab_sim::Options {
            hardware,
            ..options(seed, 1)
        };
        run_with(options, command, &[fault(kind, 1, 2)])
            .lines
            .join("|")
    };
    (0..20).map(outcome).collect()
}

/// Runs `first` in the first life, and `second` in the next.
fn two_lives(first: &str, second: &str) -> Command {
    shell(&format!(
        "if [ -d born ]; then {second}; else mkdir born; {first}; fi 2>&1; sleep 100"
    ))
}

fn only(text: &str) -> BTreeSet<String> {
    [text.to_owned()].into()
}

#[test]
fn a_power_loss_takes_only_what_was_not_synced() {
    let synced = two_lives("echo old >a; echo new >b; sync b; mv b a; sync .", "cat a");
    assert_eq!(
        outcomes(&synced, Kind::PowerLoss, Hardware::USUAL),
        only("new")
    );
    let careless = two_lives("echo old >a; sync a .; echo new >b; mv b a", "cat a");
    assert_eq!(
        outcomes(&careless, Kind::Crash, Hardware::USUAL),
        only("new")
    );
    let seen = outcomes(&careless, Kind::PowerLoss, Hardware::USUAL);
    assert!(
        ["old", "new", ""].iter().all(|it| seen.contains(*it)),
        "{seen:?}"
    );
}

#[test]
fn a_journaled_name_is_as_durable_as_its_file() {
    let command = two_lives("echo kept >a; sync a", "cat a || true");
    assert!(outcomes(&command, Kind::PowerLoss, Hardware::USUAL).len() > 1);
    let journaled = Hardware {
        journals_names: true,
        ..Hardware::USUAL
    };
    assert_eq!(outcomes(&command, Kind::PowerLoss, journaled), only("kept"));
}

#[test]
fn an_atomic_sector_ends_old_or_new() {
    let fill = |letter| format!("head -c 8192 /dev/zero | tr '\\0' {letter} 1<>a");
    let command = two_lives(
        &format!("{}; sync a .; {}", fill('o'), fill('n')),
        "tr -d on <a | wc -c",
    );
    assert!(outcomes(&command, Kind::PowerLoss, Hardware::USUAL).len() > 1);
    let atomic = Hardware {
        atomic_sectors: true,
        ..Hardware::USUAL
    };
    assert_eq!(outcomes(&command, Kind::PowerLoss, atomic), only("0"));
}

#[test]
fn folders_links_modes_and_reserved_room_outlast_a_life() {
    let first = "mkdir -p a/b; echo 'echo ran' >a/b/f; chmod 500 a/b/f; mv a c; ln c/b/f hard; ln -s c/b soft
        echo x >c/g; mv c/g g; echo y >gone; rm gone; fallocate -l 100000000 big; sync";
    let command = two_lives(first, "./hard; soft/f; stat -c '%s %h' big hard; echo *");
    let seen = run(&command, &[fault(Kind::PowerLoss, 1, 2)]);
    assert_eq!(
        seen.lines,
        ["ran", "ran", "100000000 1", "9 2", "big born c g hard soft"]
    );
}

#[test]
#[expect(unsafe_code, reason = "a mapping has no safe form")]
fn a_write_through_a_mapping_is_at_risk_until_it_is_synced() {
    let command = program(|| {
        if let Ok(bytes) = fs::read("file") {
            return println!("{} {}", bytes[0], bytes[5_000]);
        }
        let file = File::create_new("file").unwrap();
        file.write_all_at(&[1; 8_192], 0).unwrap();
        File::open(".").unwrap().sync_all().unwrap();
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the file is as long as the mapping, and nothing else uses it.
        unsafe {
            let page = mmap(anywhere, 8_192, access, MapFlags::SHARED, file, 0).unwrap();
            page.cast::<u8>().write(2);
            msync(page, 8_192, MsyncFlags::SYNC).unwrap();
            page.cast::<u8>().add(5_000).write(3);
        }
        idle();
    });
    assert_eq!(
        outcomes(&command, Kind::Crash, Hardware::USUAL),
        only("2 3")
    );
    let seen = outcomes(&command, Kind::PowerLoss, Hardware::USUAL);
    assert!(
        seen.contains("2 1") && seen.iter().all(|it| it.starts_with("2 ")),
        "{seen:?}"
    );
}

#[test]
fn a_lock_makes_the_next_in_line_wait() {
    let command = program(|| {
        let [first, second] = [(); 2].map(|()| File::create("lock").unwrap());
        first.lock().unwrap();
        thread::spawn(move || {
            thread::sleep(7 * SECOND);
            drop(first);
        });
        println!("{}", second.try_lock().is_err());
        println!("{}", second.lock().is_ok());
    });
    let seen = run(&command, &[]);
    assert_eq!(
        (seen.lines.concat(), seen.times[1].as_secs()),
        ("truetrue".to_owned(), 7)
    );
}

#[test]
fn a_disk_can_be_slow_full_or_failing() {
    let command = program(|| {
        let mut file = File::create("file").unwrap();
        thread::sleep(2 * SECOND);
        let start = Instant::now();
        file.sync_data().unwrap();
        println!("{}", start.elapsed().as_secs());
        thread::sleep(10 * SECOND);
        println!("{:?}", file.write_all(&[1; 100]).unwrap_err().kind());
        thread::sleep(10 * SECOND);
        let failed = (0..20).find_map(|_| file.sync_data().err());
        println!("{:?}", failed.unwrap().raw_os_error());
        std::process::exit(1);
    });
    let slow = fault(Effect::SlowDisk { delay: 3 * SECOND }, 1, 10);
    let seen = run(
        &command,
        &[
            slow,
            fault(Kind::DiskFull, 11, 20),
            fault(Kind::DiskError, 21, 30),
        ],
    );
    assert_eq!(seen.lines, ["3", "StorageFull", "Some(5)"]);
    assert!(matches!(seen.endings[..], [Ending::DiskFault(_)]));
}

#[test]
fn a_running_guest_sees_rot_and_a_later_one_a_wipe() {
    let command = shell("ls; echo aaaa >a; sync a .; cksum <a; sleep 2; cksum <a; sleep 100");
    let seen = run(
        &command,
        &[fault(Kind::BitRot, 1, 1), fault(Kind::DiskWipe, 5, 6)],
    )
    .lines;
    assert!(
        seen[0] != seen[1] && seen[2..] == [seen[0].clone(), seen[0].clone()],
        "{seen:?}"
    );
}

#[test]
fn a_fault_can_wait_for_a_rename() {
    let mut crash = fault(Kind::Crash, 0, 1);
    crash.on = Some(Cue::new("guest", Happening::Rename));
    let seen = run(
        &two_lives("echo >a; sleep 9; mv a b; sleep 0.01; echo >c", "echo *"),
        &[crash],
    );
    assert_eq!((&*seen.lines[0], seen.times[0].as_secs()), ("b born", 10));
}

#[test]
fn a_file_and_the_directory_have_limits() {
    let far = shell("echo x | dd of=far bs=1M seek=1500");
    assert!(run(&far, &[]).refusal().contains("limit of 1024 MiB"));
    assert!(
        run(&shell("truncate -s 3G huge"), &[])
            .refusal()
            .contains("limit of 2048 MiB")
    );
}

#[test]
fn files_and_folders_have_simulated_times() {
    let script = "for top in . /tmp; do cd $top; mkdir d; sleep 1; echo >d/a; sleep 1; echo >>d/a
        sleep 1; touch -d @7 b; touch c; stat -c %Y d d/a b c | cut -c9- | xargs; done
        sleep 1; rm d/a; stat -c %Y d b";
    assert_eq!(
        run(&shell(script), &[]).lines,
        ["01 02 03", "04 05 06", "1767225607", "7"]
    );
}

#[test]
fn a_crash_changes_no_number_mode_or_time() {
    let look = "stat -c '%i %a %Y' d/b; stat -c %a d";
    let first = format!("mkdir d; echo >a; echo >d/b; rm a; touch -d @7 d/b; chmod 510 d; {look}");
    let lines = run(&two_lives(&first, look), &[fault(Kind::Crash, 1, 2)]).lines;
    assert!(
        lines[0].ends_with(" 644 7") && lines[1] == "510" && lines[..2] == lines[2..],
        "{lines:?}"
    );
}

//! The machine as a guest is told of it: its variables, and the files that describe a host.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    SECOND,
    host::{Plan, USER},
    thread::Thread,
};
use crate::{Command, address};

/// They say where programs and libraries are. Any other could make one shell's runs differ from
/// another's.
const INHERITED: [&str; 12] = [
    "CLASSPATH",
    "GEM_HOME",
    "GEM_PATH",
    "HOME",
    "JAVA_HOME",
    "LD_LIBRARY_PATH",
    "NODE_PATH",
    "PATH",
    "PERL5LIB",
    "PYTHONPATH",
    "RUBYLIB",
    "VIRTUAL_ENV",
];
const VARIABLE_BYTES: usize = 2 << 10;
const NOWHERE: &str = ":/caplab/nowhere";
/// The memory that a guest is told of. Nothing holds it to that.
pub(super) const MEMORY_BYTES: u64 = 4 << 30;

pub(super) fn plan(command: &Command, host: usize, hosts: usize) -> Plan {
    let (mut files, mut shown) = (command.files.clone(), Vec::new());
    if files == Path::new("/tmp") {
        files = "/caplab/files".into();
        shown.push((command.files.clone(), files.clone()));
    }
    let addresses = Vec::from_iter((1..=hosts).map(|it| address(it).to_string()));
    let mut variables = Vec::from([
        format!("CAPLAB_HOST={host}"),
        format!("CAPLAB_ADDRESS={}", address(host)),
        format!("CAPLAB_ADDRESSES={}", addresses.join(" ")),
        format!("CAPLAB_FILES={}", files.display()),
        "LANG=C.UTF-8".to_owned(),
        "TZ=UTC".to_owned(),
        "USER=guest".to_owned(),
    ]);
    let inherited = |name: &&str| Some(format!("{name}={}", std::env::var(name).ok()?));
    let is_own = |name: &&str| command.variables.iter().any(|it| it.0 == *name);
    variables.extend(
        INHERITED
            .iter()
            .filter(|it| !is_own(it))
            .filter_map(inherited),
    );
    variables.extend((command.variables.iter()).map(|(name, value)| format!("{name}={value}")));
    pad(&mut variables);
    let named = variables.iter().chain([&command.text]);
    let named = BTreeSet::from_iter(named.flat_map(|it| temporary_paths(it)));
    shown.extend(named.into_iter().map(|it| (it.clone(), it)));
    Plan {
        command: command.text.clone(),
        host_name: format!("host-{host}"),
        address: address(host),
        process_id: command.process_id,
        variables,
        shown,
    }
}

/// The variables lie on top of the stack, so their size moves every address on it, and some
/// programs draw from those. A last entry in `PATH` that leads nowhere evens that size out.
fn pad(variables: &mut [String]) {
    let size: usize = variables
        .iter()
        .map(|it| it.len() + 1 + size_of::<usize>())
        .sum();
    if let Some(path) = variables.iter_mut().find(|it| it.starts_with("PATH=")) {
        let size = size + NOWHERE.len();
        *path += &(NOWHERE.to_owned() + &"/".repeat(size.next_multiple_of(VARIABLE_BYTES) - size));
    }
}

/// The folders of the machine's `/tmp` that `text` names a path in. The guest's own would hide them.
fn temporary_paths(text: &str) -> impl Iterator<Item = PathBuf> {
    let whole_variable = text.strip_prefix("CAPLAB_FILES=/tmp/");
    let is_within_a_path = |it: char| it.is_alphanumeric() || "._-".contains(it);
    let starts = text.match_indices("/tmp/");
    let starts = starts.filter(move |(at, _)| !text[..*at].ends_with(is_within_a_path));
    let rests = starts.map(|(at, tmp)| &text[at + tmp.len()..]);
    let folders = rests.filter_map(move |rest| match rest.split_once('/') {
        Some((folder, _)) => Some(folder),
        None => whole_variable,
    });
    let plain = folders.filter(|it| !["", ".", ".."].contains(it));
    plain.map(|it| Path::new("/tmp").join(it))
}

/// What a guest finds at a path.
pub(super) enum Found {
    /// Whatever its tree has there.
    Real,
    Text(String),
    /// It would differ from run to run.
    Nothing,
}

impl Thread {
    pub(super) fn look_up(&self, path: &Path) -> Found {
        let (kernel, path) = (&self.kernel, path.to_str().unwrap_or_default());
        let uuid = |bytes: [u64; 2]| {
            let hex = format!("{:016x}{:016x}", bytes[0], bytes[1]);
            let parts = [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]);
            parts.join("-") + "\n"
        };
        let (host, kilobytes) = (kernel.machine.host(), MEMORY_BYTES >> 10);
        Found::Text(match path {
            "/etc/hosts" => {
                let line = |it| format!("{} host-{it}\n", address(it));
                let hosts = String::from_iter((1..=kernel.machine.hosts()).map(line));
                format!("127.0.0.1 localhost\n{hosts}")
            }
            "/etc/hostname" | "/proc/sys/kernel/hostname" => format!("host-{host}\n"),
            "/etc/nsswitch.conf" => "passwd: files\ngroup: files\nhosts: files\n".to_owned(),
            "/etc/resolv.conf" => "nameserver 192.0.2.1\n".to_owned(),
            "/etc/passwd" => format!("root:x:0:0::/:\nguest:x:{USER}:{USER}::/tmp:/bin/sh\n"),
            "/etc/group" => format!("root:x:0:\nguest:x:{USER}:\n"),
            "/proc/cpuinfo" => {
                "processor\t: 0\nmodel name\t: caplab\ncpu cores\t: 1\n\n".to_owned()
            }
            "/proc/loadavg" => "0.00 0.00 0.00 1/1 1\n".to_owned(),
            "/proc/meminfo" => String::from_iter(
                ["MemTotal", "MemFree", "MemAvailable"].map(|it| format!("{it}: {kilobytes} kB\n")),
            ),
            "/proc/stat" => {
                "cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0 0 0\nbtime 0\n".to_owned()
            }
            "/proc/uptime" => format!("{}.00 0.00\n", kernel.now() / SECOND),
            "/proc/sys/kernel/random/boot_id" => {
                uuid([host as u64, kernel.env.disk().boot().unwrap_or_default()])
            }
            "/proc/sys/kernel/random/uuid" => uuid([kernel.env.random(), kernel.env.random()]),
            "/proc/sys/net/core/somaxconn" => "4096\n".to_owned(),
            "/proc/sys/vm/overcommit_memory" => "1\n".to_owned(),
            "/sys/devices/system/cpu/online" | "/sys/devices/system/cpu/possible" => {
                "0\n".to_owned()
            }
            _ => match path.strip_prefix("/proc/") {
                Some(rest) => return of_a_process(rest, self.process.id),
                None => return Found::Real,
            },
        })
    }
}

/// What lies at `PROCESS/...` in `/proc`.
fn of_a_process(path: &str, own_id: i32) -> Found {
    let mut parts = path.split('/').filter(|it| !it.is_empty());
    let id = parts
        .next()
        .and_then(|it| it.parse().ok())
        .unwrap_or(own_id);
    let name = match parts.next() {
        Some("task") => parts.nth(1),
        name => name,
    };
    match name {
        None | Some("cmdline" | "comm" | "cwd" | "environ" | "exe" | "fd" | "limits" | "maps") => {
            Found::Real
        }
        Some("stat") => Found::Text(format!("{id} (guest) R{}\n", " 1".repeat(49))),
        Some("statm") => Found::Text("1 1 1 1 0 1 0\n".to_owned()),
        Some("status") => Found::Text(format!("Name:\tguest\nPid:\t{id}\nVmRSS:\t4 kB\n")),
        Some(_) => Found::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_named_folders_of_tmp_are_shown() {
        let shown = |text| Vec::from_iter(temporary_paths(text));
        assert_eq!(
            shown("sh '/tmp/my files/start' >/tmp/log"),
            [Path::new("/tmp/my files")]
        );
        assert_eq!(shown("CAPLAB_FILES=/tmp/mine"), [Path::new("/tmp/mine")]);
        assert!(shown("cat /tmp/../etc/motd /tmp//x /var/tmp/a/b").is_empty());
    }
}

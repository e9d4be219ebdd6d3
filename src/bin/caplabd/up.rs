//! `caplabd up`: one process per role and host, on loopback.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use caplab_agent::Allow;
use caplab_env::{Env, real};
use caplab_process::Process;
use caplab_servers::{Cluster, Error, Launch, Role};
use futures::future::{Either, select};
use serde::Serialize;

/// How long a role may take to serve after its start.
const START_LIMIT: Duration = Duration::from_secs(120);
/// How often the processes are looked at.
const GLANCE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The roles to run on each host; the coordinator always runs, and analytics brings kv and stream
    #[arg(long, value_delimiter = ',', default_value = "coordinator,broker")]
    roles: Vec<Role>,
    /// How the key-value service replicates
    #[arg(long, value_enum, ignore_case = true, default_value = "primary")]
    kv_mode: KvMode,
    /// Let flows follow this file, or any below this directory, as they may in DIR/files
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Let flows write files below this directory, as they may in DIR/files
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let flows run this command, with exactly these arguments
    #[arg(long, value_name = "COMMAND")]
    allow_command: Vec<String>,
    /// Let flows listen on this address, as they may on loopback
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_listen: Vec<String>,
    /// Let flows send to this address, as they may to loopback
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_send: Vec<String>,
    /// The length of the windows that analytics counts events in
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    window: Duration,
    /// The number of hosts
    #[arg(long, default_value_t = 3)]
    hosts: u16,
    /// Where configuration, data and logs go; the same directory resumes
    #[arg(long, default_value = "caplab-cluster")]
    dir: PathBuf,
    /// Give each host ten ports from this one on, instead of the originals' ports
    #[arg(long, value_name = "P")]
    base_port: Option<u16>,
    /// Print one line of JSON once the cluster serves
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KvMode {
    Primary,
    Leaderless,
}

#[derive(Serialize)]
struct Member {
    #[serde(flatten)]
    launch: Launch,
    pid: u32,
    #[serde(skip)]
    process: Process,
    #[serde(skip)]
    mourned: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    let mut cluster = Cluster::open(&arguments.dir, arguments.hosts, arguments.base_port)?;
    if arguments.kv_mode == KvMode::Leaderless {
        cluster.use_leaderless_kv();
    }
    if arguments.roles.contains(&Role::Analytics) {
        cluster.use_analytics(arguments.window)?;
    }
    cluster.allow_agents(allowed(arguments)?);
    let mut members = Vec::new();
    let outcome = real::run(|env| {
        let (cluster, members) = (&cluster, &mut members);
        async move {
            let terminated = real::terminated()?;
            let supervision = supervise(&env, arguments, cluster, members);
            Ok(match select(pin!(terminated), pin!(supervision)).await {
                Either::Left(_) => Ok(()),
                Either::Right((outcome, _)) => outcome,
            })
        }
    });
    Process::stop_all(members.into_iter().map(|member| member.process).collect());
    outcome
        .flatten()
        .map_err(Error::io("run", Path::new("the supervisor")))?
}

/// Lowered, since humantime would read `1M` as a month.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}

fn allowed(arguments: &Arguments) -> Result<Allow, Error> {
    let absolute = |paths: &[PathBuf]| {
        let find = |path: &PathBuf| std::path::absolute(path).map_err(Error::io("find", path));
        paths.iter().map(find).collect::<Result<_, _>>()
    };
    let mut allow = Allow::default();
    (allow.read, allow.write) = (
        absolute(&arguments.allow_read)?,
        absolute(&arguments.allow_write)?,
    );
    allow.commands.clone_from(&arguments.allow_command);
    allow.listen.clone_from(&arguments.allow_listen);
    allow.send.clone_from(&arguments.allow_send);
    Ok(allow)
}

async fn supervise(
    env: &Env,
    arguments: &Arguments,
    cluster: &Cluster,
    members: &mut Vec<Member>,
) -> Result<(), Error> {
    let caplabd = std::env::current_exe().map_err(Error::io("find", Path::new("caplabd")))?;
    let needed = arguments.roles.iter().flat_map(|role| role.needs());
    let roles: BTreeSet<Role> = needed.chain(&arguments.roles).copied().collect();
    for role in roles {
        for host in cluster.hosts() {
            let launch = cluster.prepare(role, host, &caplabd)?;
            let process = launch.start()?;
            members.push(Member {
                launch,
                pid: process.id(),
                process,
                mourned: false,
            });
        }
        await_service(env, cluster, role, members).await?;
    }
    announce(members, arguments.json)
        .map_err(Error::io("write to", Path::new("standard output")))?;
    loop {
        env.sleep(GLANCE).await;
        for member in members.iter_mut().filter(|member| !member.mourned) {
            if let Some(status) = member.process.exit_status() {
                member.mourned = true;
                let Launch { name, command, .. } = &member.launch;
                tracing::warn!(
                    "{name} ended ({status}); to restart it: {}",
                    command.join(" ")
                );
            }
        }
    }
}

async fn await_service(
    env: &Env,
    cluster: &Cluster,
    role: Role,
    members: &mut [Member],
) -> Result<(), Error> {
    let deadline = env.now() + START_LIMIT;
    loop {
        env.sleep(GLANCE).await;
        let serves = cluster.serves(role);
        // Looked at last: what answered may be another cluster, whose ports ours could not take.
        for Member {
            launch, process, ..
        } in members.iter_mut()
        {
            if let Some(status) = process.exit_status() {
                let (name, words) = (&launch.name, process.last_words());
                return Err(Error::Stopped(format!("{name} ended ({status}): {words}")));
            }
        }
        if serves {
            return Ok(());
        }
        if env.now() > deadline {
            let limit = START_LIMIT.as_secs();
            return Err(Error::Stopped(format!(
                "no {role} serves after {limit} s; see the logs"
            )));
        }
    }
}

fn announce(members: &[Member], json: bool) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    if json {
        // In one write, for a script that takes the first read for the line.
        return out
            .write_all(format!("{}\n", serde_json::json!({ "processes": members })).as_bytes());
    }
    for Member { launch, pid, .. } in members {
        let ports: Vec<_> = launch
            .listen
            .iter()
            .map(|(name, at)| format!("{name} {at}"))
            .collect();
        writeln!(out, "{:<14} pid {pid:<8} {}", launch.name, ports.join("  "))?;
    }
    writeln!(
        out,
        "The cluster serves. Kill a process and watch; Ctrl-C stops them all."
    )
}

//! Events a second from a file, through an agent and a collector on loopback, into files, at each
//! level of reliability; beside a plain copy of the same file through a socket into a file.
//!
//! `agent [EVENTS]` carries two million lines of 100 bytes, or as many as it is told.

use std::{
    error::Error,
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use caplab_agent::{Config, Flow, Reliability, SinkKind, SourceKind};
use caplab_bench::peak_megabytes;
use caplab_env::real;

/// They are measured by turns, so that a change in the machine's speed hits all.
const ROUNDS: usize = 5;
const LINE_BYTES: u64 = 100;
const GLANCE: Duration = Duration::from_millis(2);

/// Through a buffer, as any program that looks at the bytes must.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

fn copy(input: &Path, folder: &Path, syncs: bool) -> io::Result<Duration> {
    let (listener, start) = (TcpListener::bind("127.0.0.1:0")?, Instant::now());
    let (stream, output) = (
        TcpStream::connect(listener.local_addr()?)?,
        File::create(folder.join("copy"))?,
    );
    thread::scope(|scope| {
        let sending = scope.spawn(|| pass(File::open(input)?, stream));
        pass(listener.accept()?.0, &output)?;
        sending.join().expect("the sender does not panic")
    })?;
    if syncs {
        output.sync_data()?;
    }
    Ok(start.elapsed())
}

fn bytes_in(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|it| it.metadata().ok())
        .map(|it| it.len())
        .sum()
}

fn carry(input: &Path, folder: &Path, reliability: Reliability) -> io::Result<Duration> {
    let address: SocketAddr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (output, size) = (folder.join("out"), input.metadata()?.len());
    let collecting = Flow::new(
        SourceKind::Collector(address.into()),
        SinkKind::Files(output.clone()),
    );
    let mut sending = Flow::new(
        SourceKind::File(input.into()),
        SinkKind::Collector(vec![address.into()]),
    );
    sending.reliability = reliability;
    let done = std::sync::OnceLock::new();
    let agent = |name: &str, flow| {
        let mut config = Config::new(name, folder.join(name));
        config.flows.insert("flow".to_owned(), flow);
        real::run(async |env| {
            let stop = async {
                while done.get().is_none() {
                    env.sleep(50 * GLANCE).await;
                }
            };
            caplab_agent::run_until(env.clone(), config, Box::pin(stop)).await
        })?
    };
    thread::scope(|scope| {
        scope.spawn(|| agent("collector", collecting).expect("the collector starts"));
        while TcpStream::connect(address).is_err() {
            thread::sleep(GLANCE);
        }
        let start = Instant::now();
        scope.spawn(|| agent("agent", sending).expect("the agent starts"));
        while bytes_in(&output) < size && start.elapsed().as_secs() < 600 {
            thread::sleep(GLANCE);
        }
        done.get_or_init(|| start.elapsed());
    });
    match bytes_in(&output) {
        stored if stored == size => Ok(*done.wait()),
        stored => Err(io::Error::other(format!(
            "{stored} of {size} bytes were stored"
        ))),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let events: u64 = std::env::args()
        .nth(1)
        .map_or(Ok(2_000_000), |it| it.parse())?;
    let root = tempfile::tempdir()?;
    let input = root.path().join("events.log");
    let mut file = BufWriter::new(File::create(&input)?);
    for number in 0..events {
        writeln!(file, "{number:0width$}", width = LINE_BYTES as usize - 1)?;
    }
    file.into_inner()?.sync_all()?;

    let levels = Reliability::ALL.iter().rev();
    let names = ["socket copy", "the same, one sync"]
        .into_iter()
        .chain(levels.clone().map(|it| it.name()));
    let mut results = Vec::from_iter(names.map(|name| (name, Vec::new())));
    for _ in 0..ROUNDS {
        for (case, (_, times)) in results.iter_mut().enumerate() {
            let folder = tempfile::tempdir_in(root.path())?;
            times.push(
                match case.checked_sub(2).and_then(|it| levels.clone().nth(it)) {
                    Some(&level) => carry(&input, folder.path(), level)?,
                    None => copy(&input, folder.path(), case == 1)?,
                },
            );
        }
    }
    println!("{events} lines of {LINE_BYTES} bytes, the median of {ROUNDS} rounds");
    let mut plain = None;
    for (name, mut times) in results {
        times.sort();
        let rate = events as f64 / times[ROUNDS / 2].as_secs_f64();
        let share = rate / *plain.get_or_insert(rate);
        println!("{name:<20} {rate:>12.0} events/s  {share:.2} of the copy");
    }
    println!(
        "Agent and collector together peaked at {:.0} MB",
        peak_megabytes()?
    );
    Ok(())
}

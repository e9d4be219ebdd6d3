//! A key-value server with a write-ahead log in the current directory.
//!
//! | Request           | Answer                                        |
//! |-------------------|-----------------------------------------------|
//! | `read KEY`        | `ok VALUE` or `missing`                       |
//! | `write KEY VALUE` | `ok`                                          |
//! | `cas KEY OLD NEW` | `ok`, `missing`, or `mismatch` if not at OLD  |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{env, io, process};

use tokio::fs::{self, File};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

struct Store {
    values: BTreeMap<String, String>,
    log: File,
    sync: bool,
}

impl Store {
    /// Replays the log, and starts a new one with what it held.
    async fn open(sync: bool) -> io::Result<Self> {
        let old = match fs::read("log").await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        // A power loss can tear or garble the last record. Nobody was told that it was stored.
        let old = String::from_utf8_lossy(&old);
        let values: BTreeMap<_, _> = old.lines().map_while(decode).collect();

        // After a failed sync, a file may read well and still not be on the disk. A new copy is safe.
        let records: String = values
            .iter()
            .map(|(key, value)| encode(key, value))
            .collect();
        let mut log = File::create("log.new").await?;
        log.write_all(records.as_bytes()).await?;
        log.flush().await?;
        log.sync_data().await?;
        fs::rename("log.new", "log").await?;
        File::open(".").await?.sync_all().await?;
        Ok(Self { values, log, sync })
    }

    async fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.log.write_all(encode(key, value).as_bytes()).await?;
        // tokio writes in the background. This waits for it, and reports a full disk.
        self.log.flush().await?;
        if self.sync {
            self.log.sync_data().await?;
        }
        self.values.insert(key.into(), value.into());
        Ok(())
    }

    async fn answer(&mut self, request: &str) -> io::Result<String> {
        let words: Vec<_> = request.split_whitespace().collect();
        Ok(match words[..] {
            ["read" | "cas", key, ..] if !self.values.contains_key(key) => "missing\n".into(),
            ["read", key] => format!("ok {}\n", self.values[key]),
            ["cas", key, old, _] if self.values[key] != old => "mismatch\n".into(),
            ["write", key, value] | ["cas", key, _, value] => {
                self.put(key, value).await?;
                "ok\n".into()
            }
            _ => "bad request\n".into(),
        })
    }
}

/// A record is one line: a checksum, the key and the value.
fn encode(key: &str, value: &str) -> String {
    let entry = format!("{key} {value}");
    format!("{} {entry}\n", crc32fast::hash(entry.as_bytes()))
}

fn decode(record: &str) -> Option<(String, String)> {
    let (checksum, entry) = record.split_once(' ')?;
    let (key, value) = entry.split_once(' ')?;
    let intact = checksum.parse() == Ok(crc32fast::hash(entry.as_bytes()));
    intact.then(|| (key.into(), value.into()))
}

/// After a disk error, only a restart can tell what the log holds.
fn stop(error: io::Error) -> ! {
    eprintln!("disk error: {error}");
    process::exit(1)
}

async fn serve(stream: TcpStream, store: Arc<Mutex<Store>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = String::new();
        stream.read_line(&mut request).await?;
        // Half a request must not run: `write a 1` may be the start of `write a 12`.
        if !request.ends_with('\n') {
            return Ok(());
        }
        let answer = {
            let mut store = store.lock().await;
            store.answer(&request).await.unwrap_or_else(|e| stop(e))
        };
        stream.write_all(answer.as_bytes()).await?;
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (address, sync) = match &arguments[..] {
        [address] => (address, true),
        [address, flag] if flag == "--no-sync" => (address, false),
        _ => {
            eprintln!("usage: tiny-kv ADDRESS:PORT [--no-sync]");
            process::exit(2)
        }
    };
    let store = Store::open(sync).await.unwrap_or_else(|e| stop(e));
    let listener = TcpListener::bind(address).await?;
    println!("listening on {address} with {} keys", store.values.len());
    let store = Arc::new(Mutex::new(store));
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, store.clone()));
    }
}

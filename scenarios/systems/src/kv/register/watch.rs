//! A compare-and-set as Redis's libraries make it: `WATCH` and `GET`, then `MULTI`, `SET` and
//! `EXEC`.

use std::{io, time::Duration};

use bytes::BytesMut;
use caplab_env::{Address, Env, Instant, Stream, summary::carried};
use caplab_kv::ClientError;

/// A connection on which a key is watched.
pub(super) struct Watching {
    env: Env,
    stream: Stream,
    inbox: BytesMut,
    value: Option<u64>,
}

impl Watching {
    /// Watches `key`, reads it, and lets a while pass in which others may change it. All that takes
    /// at most half of the time that is left.
    pub(super) async fn begin(
        env: &Env,
        server: &Address,
        key: &str,
        deadline: Instant,
    ) -> Option<Self> {
        let quarter = (deadline - env.now()) / 4;
        let reading = async {
            let mut watching = Self {
                env: env.clone(),
                stream: env.connect(server).await.ok()?,
                inbox: BytesMut::new(),
                value: None,
            };
            let commands = format!("WATCH {key}\r\nGET {key}\r\n");
            watching.stream.label_with("watch", || key);
            let length = watching.exchange(&commands, 2).await.ok()?;
            if length.strip_prefix('$')? != "-1" {
                watching.value = Some(watching.line().await.ok()?.parse().ok()?);
            }
            Some(watching)
        };
        let watching = env.timeout(quarter, reading).await.ok()??;
        let pause = quarter / (1 << env.random_below(12));
        env.sleep(pause.max(Duration::from_micros(1))).await;
        Some(watching)
    }

    /// What the key held once it was watched.
    pub(super) fn value(&self) -> Option<u64> {
        self.value
    }

    /// Sets `key` unless it has changed, and says whether it did. Only the reply to `EXEC` counts:
    /// a server that has refused `WATCH` or `MULTI` must refuse that too.
    pub(super) async fn set(
        mut self,
        key: &str,
        value: u64,
        deadline: Instant,
    ) -> Result<bool, ClientError> {
        let (env, commands) = (
            self.env.clone(),
            format!("MULTI\r\nSET {key} {value}\r\nEXEC\r\n"),
        );
        let summary = || format!("{key} {}", carried(value.to_string().as_bytes()));
        self.stream.label_with("exec", summary);
        let exchange = env.timeout(deadline - env.now(), self.exchange(&commands, 3));
        let reply = exchange
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let reply = reply.map_err(|error| ClientError::Unknown(error.to_string()))?;
        match (&*reply, reply.strip_prefix('-')) {
            ("*1", _) => Ok(true),
            ("*-1", _) => Ok(false),
            (_, Some(error)) if !error.starts_with("UNKNOWN") => {
                Err(ClientError::Failed(error.to_owned()))
            }
            (other, error) => Err(ClientError::Unknown(error.unwrap_or(other).to_owned())),
        }
    }

    /// Sends `commands`, and gives the last of the next so many `lines`.
    async fn exchange(&mut self, commands: &str, lines: usize) -> io::Result<String> {
        self.stream.write_all(commands.as_bytes()).await?;
        for _ in 1..lines {
            self.line().await?;
        }
        self.line().await
    }

    async fn line(&mut self) -> io::Result<String> {
        loop {
            if let Some(end) = self.inbox.iter().position(|it| *it == b'\n') {
                let line = self.inbox.split_to(end + 1);
                return Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
            }
            if self.stream.read(&mut self.inbox).await? == 0 {
                return Err(io::Error::other("the server closed the connection"));
            }
        }
    }
}

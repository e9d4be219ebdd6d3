//! What a program prints.

use std::{io, time::Duration};

use bytes::BytesMut;
use caplab_env::{Env, Stream};
use futures::future::LocalBoxFuture;

use crate::{Flow, Intake, LineSplitter, Source};

pub(super) struct CommandOutput {
    env: Env,
    words: Vec<String>,
    every: Duration,
    splitter: LineSplitter,
    output: Option<Stream>,
    /// How the last run ended.
    ending: Option<Result<(), String>>,
}

impl CommandOutput {
    pub(super) fn new(env: &Env, words: &[String], flow: &Flow) -> Self {
        Self {
            env: env.clone(),
            words: words.to_vec(),
            every: flow.every,
            splitter: LineSplitter::new(flow.max_line_bytes as usize),
            output: None,
            ending: None,
        }
    }

    async fn next(&mut self) -> io::Result<Option<Intake>> {
        let program = &self.words[0];
        let failure = |cause: String| io::Error::other(format!("{program}: {cause}"));
        loop {
            match self.ending.clone() {
                // A command that is to run once is not repeated even if it failed: its output
                // would come twice.
                Some(ending) if self.every.is_zero() => {
                    return ending.map(|()| None).map_err(failure);
                }
                Some(Err(cause)) => {
                    self.ending = Some(Ok(()));
                    return Err(failure(cause));
                }
                Some(Ok(())) => self.env.sleep(self.every).await,
                None => {}
            }
            self.ending = None;
            let output = match &mut self.output {
                Some(output) => output,
                idle => {
                    let started = self.env.run_command(program, &self.words[1..]);
                    idle.insert(started.map_err(|error| failure(error.to_string()))?)
                }
            };
            let mut bytes = BytesMut::new();
            let lines = match output.read(&mut bytes).await {
                Ok(1..) => self.splitter.feed(&bytes),
                ending => {
                    self.ending = Some(ending.map(drop).map_err(|error| error.to_string()));
                    self.output = None;
                    self.splitter.finish()
                }
            };
            if !lines.is_empty() {
                return Ok(Some(Intake::new(lines)));
            }
        }
    }
}

impl Source for CommandOutput {
    fn read(&mut self) -> LocalBoxFuture<'_, io::Result<Option<Intake>>> {
        Box::pin(self.next())
    }

    fn is_fleeting(&self) -> bool {
        true
    }
}

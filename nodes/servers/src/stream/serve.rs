//! Runs one broker of the stream.

use caplab_stream::Config;

use super::{ServerProperties, listeners};
use crate::{Error, serve::serve_until_stopped};

impl ServerProperties {
    /// Runs the broker as this process, until it fails or is told to stop.
    pub(crate) fn serve(&self) -> Result<(), Error> {
        let Config { id, directory, .. } = &self.config;
        serve_until_stopped(directory, async |env, stop| {
            tracing::info!("stream broker {id}, with data in {}", directory.display());
            let mut config = self.config.clone();
            listeners::try_out(&mut config.listeners)
                .map_err(|why| self.source.remark(self.listeners_line, why))?;
            let outcome = caplab_stream::run_until(env, config, stop).await;
            outcome.map_err(|error| match error.is_misconfiguration() {
                true => Error::Stranger(error.to_string()),
                false => Error::Stopped(error.to_string()),
            })
        })
    }
}

//! Tiny systems, each with a mistake that can be switched on.

use std::{cell::Cell, io, time::Duration};

use caplab_core::{Seat, Site, Test};
use caplab_env::{Env, rpc};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) const PORT: u16 = 7000;
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) async fn ask<T: DeserializeOwned>(
    client: &Seat,
    host: usize,
    request: impl Serialize + std::fmt::Debug,
) -> io::Result<T> {
    rpc::call(&client.env, &client.site.address(host, PORT), &request).await
}

#[derive(Debug)]
pub(crate) struct Count(pub(crate) u64);

/// Each host counts the requests that it gets, one byte of a file for each.
pub(crate) fn counters(syncs: bool) -> Test {
    Test::new("counters")
        .server(async move |env, site| count(env, site, syncs).await)
        .operation("count", async |client, _| {
            ask::<u64>(client, client.site.host(), ()).await
        })
        .duration(5 * SECOND)
}

async fn count(env: Env, site: Site, syncs: bool) -> io::Result<()> {
    let (disk, path) = (env.disk(), site.directory().join("count"));
    disk.create_directory(site.directory()).await?;
    let file = match disk.open(&path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => disk.create(&path).await?,
        opened => opened?,
    };
    file.sync().await?;
    disk.sync_directory(site.directory()).await?;
    let (total, turn) = (Cell::new(file.size()), futures::lock::Mutex::new(()));
    env.instruments().state(|| Count(total.get()));
    let handler = async |(): ()| {
        let _turn = turn.lock().await;
        file.append(vec![1].into()).await?;
        if syncs {
            file.sync().await?;
        }
        total.set(total.get() + 1);
        env.instruments().state(|| Count(total.get()));
        Ok(total.get())
    };
    rpc::serve(&env, &site.listen(PORT), handler).await
}

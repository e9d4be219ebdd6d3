//! A made-up server whose mistake lies several rare events deep.
//!
//! Every few seconds it compacts, which takes a moment. If that is cut short, it must repair next
//! time, and if the repair is cut short, it must repair the repair. One level was forgotten.

use std::{io, time::Duration};

use caplab::{
    Scenario, ScenarioError, Site, Test,
    env::{Env, Probe, rpc},
    faults::Kind,
};

const PORT: u16 = 7000;
const REST: Duration = Duration::from_secs(2);
const WORK: Duration = Duration::from_millis(100);
static LEVELS: [Probe; 4] = [
    Probe::new("compaction", "began to compact"),
    Probe::new("repair", "began to repair a compaction"),
    Probe::new("second-repair", "began to repair a repair"),
    Probe::new("third-repair", "began to repair a second repair"),
];

/// A server that panics once its work has been cut short `depth` times in a row, 4 at most.
pub(super) fn scenario(depth: u64) -> Result<Scenario, ScenarioError> {
    Test::new("nested")
        .server(async move |env, site| {
            let address = site.listen(PORT);
            let serving = rpc::serve(&env, &address, async |(): ()| Ok(()));
            let both = futures::future::try_join(serving, compact(&env, &site, depth));
            both.await.map(drop)
        })
        .operation("ping", async |client, _| {
            let address = client.site.address(client.site.host(), PORT);
            rpc::call::<_, ()>(&client.env, &address, &()).await
        })
        .faults([Kind::Crash, Kind::Partition, Kind::Pause])
        .duration(Duration::from_secs(30))
        .scenario()
}

async fn compact(env: &Env, site: &Site, depth: u64) -> io::Result<()> {
    // The file has one byte for each level that was begun and not finished.
    let (disk, path) = (env.disk(), site.directory().join("begun"));
    disk.create_directory(site.directory()).await?;
    let begun = match disk.open(&path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => disk.create(&path).await?,
        opened => opened?,
    };
    loop {
        let level = begun.size();
        assert!(level < depth, "there is no repair for level {level}");
        env.sleep(REST).await;
        begun.append(vec![1].into()).await?;
        env.instruments().probe(&LEVELS[level as usize]);
        env.sleep(WORK).await;
        begun.truncate(0).await?;
    }
}

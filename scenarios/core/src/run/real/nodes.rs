//! Maelstrom's nodes as real processes. They talk through pipes, so no address or proxy is needed.

use std::{path::Path, pin::pin, rc::Rc, sync::Arc};

use caplab_env::Env;
use caplab_report::Record;
use caplab_sim::{Monitor, Post};
use futures::future::{Either, select};

use super::RealError;
use crate::{
    Console, Scenario, Site,
    run::conductor::{Venue, conduct},
};

pub(super) async fn perform(
    env: Env,
    scenario: &Scenario,
    monitor: Rc<Monitor>,
    directory: &Path,
    interrupted: impl Future,
) -> Result<Record, RealError> {
    let (topology, hardware) = (scenario.topology(), scenario.system.hardware);
    let post = Post::start(&env, scenario.seed, monitor.clone(), hardware);
    let console = |place| Console::new(&monitor, Some(&post), place, topology.name(place));
    let consoles = Vec::from_iter(topology.places().map(console));
    let names: Arc<[Arc<str>]> = vec!["127.0.0.1".into(); scenario.hosts].into();
    let site = |place| Site {
        host: topology.host(place),
        host_names: names.clone(),
        bind_name: names[0].clone(),
        directory: directory.join(topology.name(place)),
    };
    let nodes = (topology.processes(0)).map(|it| (site(it), consoles[it.index()].clone()));
    let stage = scenario.system.services[0].start_piped(&env, nodes.collect());
    let advice = "--real needs the feature `real` of caplab-programs".to_owned();
    let client = |number| (env.clone(), site(topology.client(number)));
    let venue = Venue {
        stage: stage.ok_or(RealError::Unsupported(advice))?,
        clients: (0..scenario.clients).map(client).collect(),
        post: Some(post),
        disks: Vec::new(),
        env: env.clone(),
        monitor: monitor.clone(),
        consoles,
    };
    match select(pin!(conduct(scenario, venue)), pin!(interrupted)).await {
        Either::Left((record, _)) => Ok(record),
        Either::Right(_) => Err(RealError::Interrupted),
    }
}

//! The start of a node: it asks its peers whose directory it has, before it touches that.

use std::{future::poll_fn, time::Duration};

use caplab_env::{Env, Event, Reactor, Role};
use caplab_journal::identity::Stranger;

use super::{
    Config,
    membership::Membership,
    mesh::{Mesh, outdated_notice},
    source::{REMINDER, Source, UPKEEP, listen_for_clients},
};
use crate::{Error, command::Command, front::Front, resp::Reply};

/// How long a starting node waits for a silent peer, if it can do without that one's word.
const PATIENCE: Duration = Duration::from_secs(2);

/// Waits until the directory may be opened. If that takes long, it opens the clients' port to tell
/// them why, and hands that on.
pub(super) async fn wait(
    env: &Env,
    config: &Config,
    mesh: &mut Mesh,
    reactor: &mut Reactor<Source>,
) -> Result<Option<Front>, Error> {
    let (mut front, patience_ends) = (None::<Front>, env.now() + PATIENCE);
    let mut next_reminder = patience_ends;
    reactor.set_deadline(Source::Clock, env.now());
    loop {
        let membership = &mesh.membership;
        check(config, membership)?;
        if membership.may_open(mesh.now >= patience_ends) {
            return Ok(front);
        }
        if next_reminder <= mesh.now {
            next_reminder = mesh.now + REMINDER;
            tracing::info!("{}", cause(mesh));
            if front.is_none() {
                front = Some(listen_for_clients(reactor, config)?);
                env.instruments().role(Role::CatchingUp, 0);
            }
        }
        while let Some(front) = &mut front
            && let Some((caller, command)) = front.next_command(reactor.sockets(Source::Clients))
        {
            let reply = match command {
                Command::Info => Reply::Value(Some("mode:leaderless\r\nrole:waiting\r\n".into())),
                _ => Reply::try_again(cause(mesh)),
            };
            front.reply(caller, reply);
        }
        poll_fn(|context| reactor.poll_round(context)).await;
        mesh.now = reactor.now();
        while let Some((source, event)) = reactor.next_event() {
            match (source, event, &mut front) {
                (Source::Clients, event, Some(front)) => {
                    front.handle(event, reactor.sockets(source))
                }
                (Source::Peers, Event::Network(event), _) => {
                    mesh.handle(reactor.sockets(source), event)
                }
                _ => {
                    reactor.set_deadline(Source::Clock, mesh.now + UPKEEP);
                    mesh.maintain(reactor.sockets(Source::Peers), None, env.instruments());
                }
            }
        }
        while mesh.next_event().is_some() {}
    }
}

fn cause(mesh: &Mesh) -> String {
    let membership = &mesh.membership;
    let mut cause = format!(
        "this node waits for {} members that share its directory's cluster, and knows of {}, \
         itself included",
        membership.witnesses(),
        membership.kin(),
    );
    let own = membership.own.mark.agreed();
    if let Some(other) = membership.identities().find(|&id| Some(id) != own) {
        cause += &format!(". A member belongs to another cluster, {other}");
    }
    if let Some(&peer) = mesh.outdated.first() {
        cause += &format!("; {}", outdated_notice(peer));
    }
    cause
}

/// Fails if the directory has turned out to be another cluster's.
pub(super) fn check(config: &Config, membership: &Membership) -> Result<(), Error> {
    let Some(met) = membership.stranger_in() else {
        return Ok(());
    };
    let directory = config.directory.clone();
    let whose = match membership.own.mark.agreed() {
        Some(own) if !membership.own.is_open => {
            let stranger = Stranger {
                directory,
                own,
                met,
                witness: "its peers belong".to_owned(),
                settings: "`members`",
            };
            return Err(Error::Config(stranger.to_string()));
        }
        Some(own) => format!("belongs to cluster {own}"),
        None => "has data from before any cluster had an identity".to_owned(),
    };
    let harm = match membership.own.is_open {
        true => "It served clients before it could know that",
        false => "Nothing was changed",
    };
    Err(Error::Config(format!(
        "{} {whose}, but its peers belong to cluster {met}. {harm}. Give this server its own \
         directory back, or correct `members`; to join cluster {met}, start it with an empty \
         directory",
        directory.display(),
    )))
}

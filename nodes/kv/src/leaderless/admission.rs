//! The start of a node: it asks its peers whose directory it has, before it touches that.

use std::{future::poll_fn, task::Poll, time::Duration};

use caplab_env::{Env, Role};
use caplab_journal::identity::Stranger;

use super::{
    Config,
    driver::{REMINDER, UPKEEP, listen_for_clients},
    membership::Membership,
    mesh::{Mesh, outdated_notice},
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
) -> Result<Option<Front>, Error> {
    let (mut timer, mut front) = (env.timer(), None::<Front>);
    let (mut next_upkeep, patience_ends) = (env.now(), env.now() + PATIENCE);
    let mut next_reminder = patience_ends;
    poll_fn(|context| {
        loop {
            mesh.now = env.now();
            while mesh.poll(context).is_ready() {}
            let membership = &mesh.membership;
            check(config, membership)?;
            if membership.may_open(mesh.now >= patience_ends) {
                return Poll::Ready(Ok(front.take()));
            }
            if next_reminder <= mesh.now {
                next_reminder = mesh.now + REMINDER;
                tracing::info!("{}", cause(mesh));
                if front.is_none() {
                    front = Some(listen_for_clients(env, config)?);
                    env.instruments().role(Role::CatchingUp, 0);
                }
            }
            while let Some(front) = &mut front
                && let Poll::Ready((caller, command)) = front.poll(context)
            {
                let reply = match command {
                    Command::Info => {
                        Reply::Value(Some("mode:leaderless\r\nrole:waiting\r\n".into()))
                    }
                    _ => Reply::try_again(cause(mesh)),
                };
                front.reply(caller, reply);
            }
            if timer.poll_until(context, next_upkeep).is_pending() {
                return Poll::Pending;
            }
            next_upkeep = env.now() + UPKEEP;
            mesh.maintain(None, env.instruments());
        }
    })
    .await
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

//! `zab-elections`: a role or a link ends when there is cause, and only then.
//!
//! Any of them may end at any time without harm to safety, so no other check would notice. A cause
//! is something that came over the wire, or a silence by the server's own clock. And a silence is
//! the network's doing, since each server is also held to sending its heartbeats.

use std::time::Duration;

use caplab_coordinator::report::{
    Credentials, Event, Memory, Message, Port, Promise, Stance, Status,
};
use caplab_env::Instant;
use caplab_faults::Kind;

use super::{
    Scene, Settings, Verdict, demand,
    ensemble::{Following, Peer, Phase, Pulse, Reign, Stage, freshness},
    promises::may_follow,
};

pub(super) fn see(scene: &Scene) -> Verdict {
    let server = scene.server;
    match scene.report.event {
        Event::Stood => stood(scene),
        Event::Dialled(_, leader, Port::Quorum) => {
            let is_worthy = |it: Status| match it.stance {
                Stance::Leading(_) => true,
                Stance::Standing => freshness(it.credentials) >= server.freshness(),
                Stance::Looking | Stance::Following => false,
            };
            demand!(
                statuses(scene).any(|it| it.credentials.id == leader && is_worthy(it)),
                "joined coordinator-{leader}, which neither leads nor stands with a log as fresh as its own"
            );
            Ok(())
        }
        Event::Sent(_, Message::Status(status)) => {
            let stance = match (&server.reign, &server.following) {
                _ if server.leads() => Stance::Leading(server.epochs.current),
                (Some(_), _) => Stance::Standing,
                (_, Some(_)) => Stance::Following,
                _ => Stance::Looking,
            };
            demand!(
                status.stance == stance,
                "said {:?} while it was {stance:?}",
                status.stance
            );
            Ok(())
        }
        Event::Parted(ref reason) => {
            if let Some(following) = &server.following {
                demand!(
                    may_leave(following, scene),
                    "left coordinator-{} without cause, saying that {reason}",
                    following.leader
                );
            } else if let Some(reign) = &server.reign {
                let role = if server.leads() {
                    "leadership"
                } else {
                    "candidacy"
                };
                demand!(
                    may_resign(reign, scene),
                    "gave up its {role} without cause, saying that {reason}"
                );
            }
            Ok(())
        }
        Event::HungUp(link) => server.peer(link).map_or(Ok(()), |it| dropped(it, scene)),
        Event::Beat => beat(scene),
        _ => Ok(()),
    }
}

fn statuses<'a>(scene: &Scene<'a>) -> impl Iterator<Item = Status> + use<'a> {
    scene.server.statuses.iter().map(|it| it.1)
}

fn stood(scene: &Scene) -> Verdict {
    let (server, settings) = (scene.server, scene.settings);
    if let Some(leader) = statuses(scene).find(|it| matches!(it.stance, Stance::Leading(_))) {
        let id = leader.credentials.id;
        return Err(format!(
            "stood for election while coordinator-{id} told it that it leads"
        ));
    }
    let is_behind = |it: &Status| freshness(it.credentials) <= server.freshness();
    let supporters = || statuses(scene).filter(|it| it.stance == Stance::Looking && is_behind(it));
    let voters = supporters().filter(|it| it.credentials.memory == Memory::Intact);
    let is_supported = match server.epochs.current {
        0 => supporters().count() + 1 == settings.hosts,
        _ => server.votes() && settings.is_majority(voters.count() + 1),
    };
    demand!(
        is_supported,
        "stood for election with no quorum that it could lead"
    );
    Ok(())
}

fn may_leave(following: &Following, scene: &Scene) -> bool {
    let leader = following.leader;
    let is_outbid = (following.invitation).is_some_and(|(epoch, _)| {
        !may_follow(scene.server.epochs.promise, Promise { epoch, leader })
    });
    following.is_closed || is_outbid || is_forsaken(following, scene.report.at, scene.settings)
}

fn is_forsaken(following: &Following, at: Instant, settings: &Settings) -> bool {
    at - following.pulse.heard >= settings.sync_timeout
}

fn may_resign(reign: &Reign, scene: &Scene) -> bool {
    let (server, own) = (scene.server, scene.server.epochs.promise);
    let has_pledged = reign.phase > Phase::Standing;
    let own_rank = (
        server.epochs.memory,
        server.freshness(),
        scene.change.host as u8,
    );
    let rank = |it: Credentials| (it.memory, freshness(it), it.id);
    let is_rival = |it: Status| match it.stance {
        Stance::Leading(epoch) => !has_pledged || epoch > own.epoch,
        Stance::Standing => !has_pledged && rank(it.credentials) > own_rank,
        Stance::Looking | Stance::Following => false,
    };
    let is_outbid = reign.peers.iter().any(|it| !may_follow(it.promise, own));
    is_out_of_time(reign, scene.report.at, scene.settings)
        || statuses(scene).any(is_rival)
        || (has_pledged && (is_outbid || !server.has_quorum(Stage::Joined, scene.settings)))
}

fn is_out_of_time(reign: &Reign, at: Instant, settings: &Settings) -> bool {
    let limit = match reign.phase {
        Phase::Standing => settings.election_timeout(),
        Phase::Pledged | Phase::Syncing => settings.init_timeout,
        Phase::Established => return false,
    };
    at - reign.since >= limit
}

/// Whether it has been silent for too long, or has sat on a proposal.
fn has_failed(peer: &Peer, at: Instant, settings: &Settings) -> bool {
    if peer.stage < Stage::Synced {
        return at - peer.pulse.heard >= settings.init_timeout;
    }
    let since = match peer.acknowledged < peer.sent {
        true => peer.owes_since.min(peer.pulse.heard),
        false => peer.pulse.heard,
    };
    at - since >= settings.sync_timeout
}

fn dropped(peer: &Peer, scene: &Scene) -> Verdict {
    let (server, at, id) = (scene.server, scene.report.at, peer.credentials.id);
    let is_slow =
        peer.stage < Stage::Synced && at - peer.pulse.opened >= scene.settings.init_timeout;
    let is_replaced =
        (server.peers().iter()).any(|it| it.credentials.id == id && it.link > peer.link);
    let is_gathering = server
        .reign
        .as_ref()
        .is_some_and(|it| it.phase < Phase::Syncing);
    let is_fresher = is_gathering && freshness(peer.credentials) > server.freshness();
    demand!(
        has_failed(peer, at, scene.settings) || is_slow || is_replaced || is_fresher,
        "dropped coordinator-{id} without cause, {:?} after it last heard from it",
        at - peer.pulse.heard
    );
    Ok(())
}

/// What was due at the last heartbeat has been done by this one.
fn beat(scene: &Scene) -> Verdict {
    let (server, settings, then) = (scene.server, scene.settings, scene.server.last_beat);
    let is_mute = |it: &Pulse| it.heartbeat_sent < then;
    if let Some(following) = &server.following {
        let leader = following.leader;
        demand!(
            !is_mute(&following.pulse),
            "sent coordinator-{leader} no heartbeat"
        );
        demand!(
            !is_forsaken(following, then, settings),
            "still follows coordinator-{leader}, which has been silent beyond the sync limit"
        );
    }
    if let Some(reign) = &server.reign {
        demand!(
            !reign.lacked_quorum_at_last_beat || server.has_quorum(Stage::Joined, settings),
            "has lost its quorum, and has not stepped down"
        );
        demand!(
            !is_out_of_time(reign, then, settings),
            "still stands, though its time is up"
        );
    }
    for peer in server.peers() {
        let id = peer.credentials.id;
        demand!(!is_mute(&peer.pulse), "sent coordinator-{id} no heartbeat");
        demand!(
            !has_failed(peer, then, settings),
            "still counts on coordinator-{id}, which has been silent or stalled beyond its limit"
        );
    }
    demand!(
        server.abandoned.is_empty(),
        "ended a role, and left a peer to find that out by silence"
    );
    for (_, status, heard) in &server.statuses {
        demand!(
            then - *heard <= settings.election_timeout() + settings.tick_time / 2,
            "still goes by what coordinator-{} said {:?} ago",
            status.credentials.id,
            scene.report.at - *heard
        );
    }
    // A server that begins to serve may wait for its disk.
    let gap = scene.report.at - then;
    demand!(
        gap < settings.tick_time || !server.served_at_last_beat || was_held_up(gap, scene),
        "let {gap:?} pass between two heartbeats"
    );
    Ok(())
}

fn was_held_up(gap: Duration, scene: &Scene) -> bool {
    let change = scene.change;
    // The gap is by a clock that may be slow.
    let since = change.time().saturating_sub(2 * gap).as_nanos() as u64;
    change.faults().iter().any(|it| {
        matches!(it.fault.kind(), Kind::Pause | Kind::ClockSkew)
            && it.end.is_none_or(|end| end >= since)
            && (it.strike.as_ref()).is_some_and(|it| it.places.contains(&change.place()))
    })
}

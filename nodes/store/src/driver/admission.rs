//! A replica's start: it asks whether its directory may join the cluster at the coordinator's path,
//! before anything in the directory is changed. The [registry](crate::registry) has the rules.

use std::{future::poll_fn, time::Duration};

use caplab_env::{Env, frame::Framed};
use caplab_journal::identity::ClusterId;

use super::session::Session;
use crate::{
    config::Config,
    error::Error,
    instruments::TURNED_AWAY,
    protocol::{Hello, TO_MASTER_LIMIT, ToMaster, ToSlave},
    registry::{Applicant, Card, Cause, Claim, Origin, Refusal, Start, Step, Write},
};

/// Waits until the registry has decided about `own`, and gives the cluster that it may join.
pub(crate) async fn admit(
    env: &Env,
    config: &Config,
    card: &Card,
    own: &Applicant,
    start: Start,
    session: &mut Session,
) -> Result<ClusterId, Error> {
    let timeout = config.session_timeout;
    let (mut timer, mut report_at, mut reported) = (env.timer(), env.now() + timeout, "");
    let mut knock_after = env.now();
    let refusal = loop {
        let mut awaited = "the coordinator";
        let is_current = session.refresh().is_ok();
        if let Some(view) = session.view().filter(|_| is_current).cloned() {
            let claim = view.claim.as_ref();
            let is_doubled = own.origin == Origin::Empty
                && claim.is_some_and(|it| it.card.identity == card.identity);
            match view.registry.judge_start(own, start) {
                Step::Refuse(refusal) => {
                    if let Some(claim) = claim {
                        // Only so that the master can warn of it. The token is not a stranger's to see.
                        let hello = Hello::new(config, card, refusal.own(), claim);
                        knock(env, claim, hello.without_token(), timeout / 4).await;
                    }
                    break refusal;
                }
                // The claim ends with its session, unless another live server has this address.
                _ if is_doubled => awaited = "the server that holds the claim under this address",
                Step::Enter(cluster) => return Ok(cluster),
                Step::Write(changed) => {
                    // A snapshot has the token of its original, which the master may still see.
                    if let (Origin::Marked(cluster), Some(claim)) = (own.origin, claim)
                        && (view.registry.cluster.as_ref()).is_some_and(|it| !it.has(card.identity))
                    {
                        let mut hello = Hello::new(config, card, Some(cluster), claim);
                        hello.has_vote = true;
                        if let Some(cause) = knock(env, claim, hello, timeout / 4).await {
                            let cause = Cause::Master(cause);
                            break Refusal { cluster, cause };
                        }
                    }
                    session.write(Write::Registry(changed));
                }
                Step::Apply => match view.registry.applying(own, Some(ClusterId::random(env))) {
                    Some(changed) => session.write(Write::Registry(changed)),
                    None => awaited = view.registry.awaited(),
                },
                Step::AskMaster(cluster) => {
                    awaited = "a master, which alone admits an empty directory at a new address";
                    if let Some(claim) = claim.filter(|_| env.now() >= knock_after) {
                        let hello = Hello::new(config, card, Some(cluster), claim);
                        if let Some(cause) = knock(env, claim, hello, timeout / 4).await {
                            let cause = Cause::Master(cause);
                            break Refusal { cluster, cause };
                        }
                        knock_after = env.now() + timeout / 4;
                    }
                }
            }
        }
        let wake = env.now() + timeout / 4;
        let news = poll_fn(|context| match timer.poll_until(context, wake).is_ready() {
            true => std::task::Poll::Ready(None),
            false => session.poll(context).map(Some),
        });
        // Only after a lull, since the steps between two reads are not worth a word.
        if news.await.transpose()?.is_none() && env.now() >= report_at && awaited != reported {
            tracing::warn!("{}: waiting for {awaited}", config.path);
            (report_at, reported) = (env.now() + timeout, awaited);
        }
    };
    env.instruments().probe(&TURNED_AWAY);
    session.close().await;
    Err(refusal.error(config))
}

/// Presents a replica to the holder of `claim`, and gives the cause if that refuses it.
async fn knock(env: &Env, claim: &Claim, hello: Hello, patience: Duration) -> Option<String> {
    let exchange = async {
        let stream = env.connect(&claim.card.address).await?;
        let mut link = Framed::new(stream, TO_MASTER_LIMIT);
        link.send("knock", &ToMaster::Knock(Box::new(hello)))
            .await?;
        link.receive().await
    };
    match env.timeout(patience, exchange).await {
        Ok(Ok(ToSlave::Refusal(cause))) => Some(cause),
        _ => None,
    }
}

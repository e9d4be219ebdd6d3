//! Those who talk to nodes: the workload's clients, and the services.

use std::{collections::BTreeSet, pin::pin};

use caplab_core::Seat;
use caplab_faults::Place;
use caplab_sim::{Delivery, Mailbox};
use futures::{
    StreamExt,
    future::{Either, select},
};
use serde_json::Value;

use super::{
    message::Message,
    network::{LOG_OF_RECEIPTS, Network, Party},
};
use crate::maelstrom::{Jobs, Reply, Services};

/// A node may answer twice. If it does so in place of so many replies in a row, it is confused.
const MOST_CONFUSIONS: u32 = 3;

/// A node, and what is wrong with it, in a clause that has it as its subject.
type Flaw = (Place, String);

struct Client {
    network: Network,
    own: Party,
    mailbox: Mailbox,
    /// Each client counts from 1, as on Maelstrom, so a number alone is not unique.
    last_id: u64,
    given_up: BTreeSet<u64>,
    /// How many requests in a row have got only a second reply to an earlier one.
    confusions: u32,
}

/// Has the client of `seat` do its `jobs` at the node beside it.
pub(super) fn start(seat: &Seat, network: Network, jobs: Jobs) {
    let own = Party::Client(seat.number);
    let mut client = Client {
        mailbox: network.open(own),
        network,
        own,
        last_id: 0,
        given_up: BTreeSet::new(),
        confusions: 0,
    };
    seat.env.spawn(async move {
        if let Err((node, flaw)) = client.work(jobs).await {
            client.network.console.refuse_peer(node, flaw);
        }
    });
}

fn read(delivery: &Delivery) -> Message<'_> {
    tracing::debug!(target: LOG_OF_RECEIPTS, "receives {}", delivery.text);
    Message::read(&delivery.text).expect("it was read before it was sent")
}

impl Client {
    async fn work(&mut self, mut jobs: Jobs) -> Result<(), Flaw> {
        loop {
            let job = match select(jobs.next(), pin!(self.mailbox.take())).await {
                Either::Left((Some(job), _)) if job.is_wanted() => job,
                Either::Left((Some(_), _)) => continue,
                Either::Left((None, _)) => return Ok(()),
                Either::Right((late, _)) => match self.request_of(&late) {
                    Ok(_) => continue,
                    Err(flaw) => return Err(flaw),
                },
            };
            let (mut body, sent) = job.send();
            self.last_id += 1;
            body["msg_id"] = self.last_id.into();
            let (network, mut repeat) = (&self.network, None);
            let outcome = network.send([self.own, network.near_node()], &body.to_string());
            outcome.map_err(|flaw| (network.console.place(), flaw))?;
            let waiting = network
                .env
                .timeout(sent.patience(), self.reply(&mut repeat));
            let Ok(reply) = waiting.await else {
                self.time_out(repeat)?;
                sent.give_up();
                continue;
            };
            let Delivery { from, text, .. } = reply?;
            let node = network.console.topology().name(from);
            Reply::read(&text, self.last_id, &body)
                .and_then(|reply| sent.answer(reply, Some(&node)))
                .map_err(|flaw| (from, flaw))?;
            self.confusions = 0;
        }
    }

    /// The reply to the last request. `repeat` gets any second reply to an earlier one.
    async fn reply(&self, repeat: &mut Option<Delivery>) -> Result<Delivery, Flaw> {
        loop {
            let delivery = self.mailbox.take().await;
            match self.request_of(&delivery)? {
                id if id == self.last_id => return Ok(delivery),
                id if self.given_up.contains(&id) => {}
                _ => *repeat = Some(delivery),
            }
        }
    }

    fn request_of(&self, delivery: &Delivery) -> Result<u64, Flaw> {
        let message = read(delivery);
        let id = message
            .field::<f64>("in_reply_to")
            .filter(|it| it.fract() == 0.0);
        let id = id
            .map(|it| it as u64)
            .filter(|it| (1..=self.last_id).contains(it));
        id.ok_or_else(|| self.wrong_request(delivery, "which answers no request"))
    }

    fn time_out(&mut self, repeat: Option<Delivery>) -> Result<(), Flaw> {
        self.given_up.insert(self.last_id);
        self.confusions = repeat.as_ref().map_or(0, |_| self.confusions + 1);
        match repeat.filter(|_| self.confusions == MOST_CONFUSIONS) {
            Some(repeat) => Err(self.wrong_request(&repeat, "which answers an old request again")),
            None => Ok(()),
        }
    }

    fn wrong_request(&self, delivery: &Delivery, what: &str) -> Flaw {
        let name = self.network.name(self.own);
        let rule = match self.last_id {
            0 => format!("{name} has sent none, and takes only replies"),
            id => {
                format!("`in_reply_to` must be the request's `msg_id`, and {name}'s last was {id}")
            }
        };
        (
            delivery.from,
            read(delivery).flaw(format_args!("{what}. {rule}")),
        )
    }
}

/// Answers what nodes ask of the services, until the run ends.
pub(super) fn start_services(network: Network) {
    let (env, mailbox) = (network.env.clone(), network.open(Party::Service(0)));
    env.spawn(async move {
        let mut services = Services::default();
        loop {
            let delivery = mailbox.take().await;
            if let Err(flaw) = serve(&network, &mut services, &read(&delivery)) {
                return network.console.refuse_peer(delivery.from, flaw);
            }
        }
    });
}

fn serve(network: &Network, services: &mut Services, message: &Message<'_>) -> Result<(), String> {
    let [sender, service] = network.route(message)?;
    let request: Value = serde_json::from_str(message.body)
        .map_err(|cause| message.flaw(format_args!("which no service can read: {cause}")))?;
    let mut reply = services.answer(
        &network.env,
        &message.destination,
        &message.source,
        &request,
    )?;
    reply["in_reply_to"] = request["msg_id"].clone();
    network.send([service, sender], &reply.to_string())
}

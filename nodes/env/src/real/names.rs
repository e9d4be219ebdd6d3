//! Name lookups. One can block for many seconds, so each has a thread of its own and never one of
//! the disk's. Callers that want the same name share a lookup, which bounds the threads.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Mutex,
    thread,
};

use futures::channel::oneshot;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Address;

type Waiter = oneshot::Sender<io::Result<Vec<SocketAddr>>>;

static UNDER_WAY: Mutex<FxHashMap<Address, Vec<Waiter>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub(super) async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    match address.host().parse() {
        Ok(ip) => Ok(vec![SocketAddr::new(ip, address.port())]),
        Err(_) => join_lookup(address)?.await.map_err(io::Error::other)?,
    }
}

fn join_lookup(address: &Address) -> io::Result<oneshot::Receiver<io::Result<Vec<SocketAddr>>>> {
    let mut under_way = UNDER_WAY.lock().expect("no holder panics");
    if !under_way.contains_key(address) {
        let address = address.clone();
        thread::Builder::new().spawn(move || look_up(&address))?;
    }
    let (sender, receiver) = oneshot::channel();
    let waiters = under_way.entry(address.clone()).or_default();
    waiters.retain(|it| !it.is_canceled());
    waiters.push(sender);
    Ok(receiver)
}

fn look_up(address: &Address) {
    let found = (address.host(), address.port()).to_socket_addrs();
    let found = found.map(Vec::from_iter);
    let waiters = UNDER_WAY.lock().expect("no holder panics").remove(address);
    for waiter in waiters.into_iter().flatten() {
        drop(waiter.send(match &found {
            Ok(addresses) => Ok(addresses.clone()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }));
    }
}

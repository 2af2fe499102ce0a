//! A relay on loopback in front of one process of a cluster, which records, alters or drops its traffic.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::fleet::addresses;

/// One direction of all connections through a relay.
#[derive(Default)]
pub struct Traffic {
    /// What has come, as it came.
    pub bytes: Vec<u8>,
    /// The place in `bytes` of one that is passed on with a bit changed.
    pub alter_at: Option<usize>,
    /// Whether it is dropped without a word.
    pub is_cut: bool,
}

/// It passes each connection on to its target, for as long as the test's process lives.
pub struct Relay {
    /// Where the peers call.
    pub address: String,
    /// Where the process must listen.
    pub target: String,
    /// To the process.
    pub inward: Arc<Mutex<Traffic>>,
    /// From the process, to those that have called it.
    pub outward: Arc<Mutex<Traffic>>,
}

impl Relay {
    /// Starts one for each of `count` processes.
    pub fn start_all(count: usize) -> Vec<Self> {
        addresses(count).into_iter().map(Self::start).collect()
    }

    fn start(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, target, inward: Arc::default(), outward: Arc::default() };
        let (target, traffic) =
            (relay.target.clone(), [relay.inward.clone(), relay.outward.clone()]);
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let Ok(process) = TcpStream::connect(&target) else { continue };
                let copy = |socket: &TcpStream| socket.try_clone().unwrap();
                let ends = [(copy(&caller), copy(&process)), (process, caller)];
                for ((from, to), traffic) in ends.into_iter().zip(traffic.clone()) {
                    std::thread::spawn(move || pass_on(from, to, &traffic));
                }
            }
        });
        relay
    }

    /// Has it drop what comes in either direction, or pass it on again.
    pub fn set_cut(&self, is_cut: bool) {
        for traffic in [&self.inward, &self.outward] {
            traffic.lock().unwrap().is_cut = is_cut;
        }
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, traffic: &Mutex<Traffic>) {
    let (mut block, _) = (vec![0; 64 << 10], to.set_nodelay(true));
    while let Ok(len @ 1..) = from.read(&mut block) {
        let (block, mut traffic) = (&mut block[..len], traffic.lock().unwrap());
        let altered = traffic.alter_at.and_then(|at| at.checked_sub(traffic.bytes.len()));
        traffic.bytes.extend_from_slice(block);
        if let Some(byte) = altered.and_then(|at| block.get_mut(at)) {
            *byte ^= 1;
        }
        let is_cut = traffic.is_cut;
        drop(traffic);
        if !is_cut && to.write_all(block).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

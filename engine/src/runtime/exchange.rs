//! Moves chunks between workers, and says when a level has been sent all of a tick.
//!
//! Each level has one timely input, exchange and probe. A worker advances that input past a tick
//! when all its earlier levels have closed the tick, so the probe passes it once all workers have.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::chunk::Chunk;
use penstock_core::error::{Error, ErrorKind, Result};
use timely::bytes::arc::Bytes;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::{
    CommsGuard, initialize_networking_from_sockets,
};
use timely::communication::{Allocator, AllocatorBuilder, Hooks, Push, WorkerGuards};
use timely::container::{Accountable, CapacityContainerBuilder};
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::dataflow::operators::{Input, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::progress::Stamp;
use timely::{CommunicationConfig, WorkerConfig};

use super::job::Job;
use super::pipe::{Handler, Pipe};
use crate::activity::Activities;
use crate::cluster::Network;

/// A timestamp: the epoch and then the tick. Timely takes no tuple at the root of a dataflow.
type Moment = u128;

fn moment(epoch: u64, tick: u64) -> Moment {
    Moment::from(epoch) << 64 | Moment::from(tick)
}

/// One worker's ends of the channels to the others.
pub(super) struct WorkerChannels(Allocator);

/// Runs `work` on a thread for each worker of this process. Dropping the result waits for them.
/// `handler` says who takes the messages of each peer.
pub(super) fn spawn_workers(
    job: &Job,
    network: Option<&Network>,
    handler: impl Fn(usize) -> Handler,
    work: impl Fn(usize, WorkerChannels) + Send + Sync + 'static,
) -> Result<WorkerGuards<()>> {
    let failed = |error| Error::new(ErrorKind::Io, format!("cannot start the workers: {error}"));
    let threads = job.settings.workers;
    let (builders, others) = match network {
        Some(network) => {
            let pipe = |(process, connection): (usize, &Option<_>)| {
                connection
                    .as_ref()
                    .map(|connection| Pipe::new(Arc::clone(connection), handler(process)))
            };
            let (pipes, hooks) =
                (network.connections().iter().enumerate().map(pipe).collect(), Hooks::default());
            let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
            let (builders, guard) =
                initialize_networking_from_sockets(local, pipes, job.process(), threads, hooks)?;
            network.keep_until_closed(NetworkThreads {
                guard: Some(guard),
                activities: job.activities.clone(),
            });
            (builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(()) as _)
        }
        None if job.settings.serialize_exchanges => {
            CommunicationConfig::ProcessBinary(threads).try_build().map_err(failed)?
        }
        None => CommunicationConfig::Process(threads).try_build().map_err(failed)?,
    };
    let work = move |allocator: Allocator| work(allocator.index(), WorkerChannels(allocator));
    timely::communication::initialize_from(builders, others, work).map_err(failed)
}

/// Timely's threads for the connections. They panic after a worker has, which has been reported by then.
struct NetworkThreads {
    /// Dropping it joins the threads.
    guard: Option<CommsGuard>,
    activities: Arc<Activities>,
}

impl Drop for NetworkThreads {
    fn drop(&mut self) {
        // They end only after the last worker, so with one that is stuck they cannot be joined.
        if self.activities.has_abandoned_a_worker() {
            std::mem::forget(self.guard.take());
        }
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.guard = None));
    }
}

/// A chunk on its way to an input of a step on some worker.
#[derive(Clone, Default)]
pub(super) struct Parcel {
    pub tick: u64,
    pub worker: usize,
    pub step: usize,
    /// Which of the step's inputs it is for.
    pub port: usize,
    pub payload: Payload,
}

/// What a parcel holds. The sender encodes a chunk that leaves the process, because there an error can still be reported.
#[derive(Clone, Default)]
pub(super) enum Payload {
    #[default]
    Empty,
    Typed(Chunk),
    /// Chunks, each after its length as a `u64`.
    Encoded(Vec<u8>),
    /// The same, in the buffer that it was received in.
    Received(Bytes),
}

impl Parcel {
    pub fn encoded(&self) -> &[u8] {
        match &self.payload {
            Payload::Encoded(bytes) => bytes,
            Payload::Received(bytes) => bytes,
            Payload::Empty => &[],
            Payload::Typed(_) => unreachable!("a chunk is encoded before it leaves its process"),
        }
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        i64::from(!matches!(self.payload, Payload::Empty))
    }
}

/// Encoded chunks travel together in about this many bytes, since each message wakes two threads.
const PACKED_BYTES: usize = 512 << 10;

const HEADER_WORDS: usize = 5;

impl ContainerBytes for Parcel {
    fn from_bytes(mut bytes: Bytes) -> Self {
        let (words, _) = bytes.as_chunks::<8>();
        let [tick, worker, step, port, len] =
            std::array::from_fn(|at| u64::from_le_bytes(words[at]));
        bytes.extract_to(8 * HEADER_WORDS);
        let payload = Payload::Received(bytes.extract_to(len as usize));
        Self { tick, worker: worker as usize, step: step as usize, port: port as usize, payload }
    }

    fn length_in_bytes(&self) -> usize {
        8 * HEADER_WORDS + self.encoded().len().next_multiple_of(8)
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        let body = self.encoded();
        let header: [u64; HEADER_WORDS] =
            [self.tick, self.worker as u64, self.step as u64, self.port as u64, body.len() as u64];
        let padding = &[0; 8][..body.len().next_multiple_of(8) - body.len()];
        for part in [header.map(u64::to_le_bytes).as_flattened(), body, padding] {
            writer.write_all(part).expect("timely reserves the length that it was told");
        }
    }
}

/// Sends each parcel, whole, to the worker that it names.
struct ByWorker;

impl Distributor<Parcel> for ByWorker {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let pusher = &mut pushers[parcel.worker];
        Message::push_at(parcel, stamp.clone(), pusher);
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

/// The exchange before one level.
struct LevelInput {
    input: InputHandle<Moment, CapacityContainerBuilder<Parcel>>,
    probe: ProbeHandle<Moment>,
    /// Parcels that are still being filled, and their bytes.
    packing: Vec<(Parcel, Vec<u8>)>,
}

/// One worker's part of the dataflow.
pub(super) struct Exchange {
    /// From level 1 on.
    levels: Vec<LevelInput>,
    /// The parcels that timely has delivered, for any level.
    arrived: Rc<RefCell<VecDeque<Parcel>>>,
    worker: timely::worker::Worker,
}

impl Exchange {
    pub fn new(channels: WorkerChannels, exchanges: usize) -> Self {
        let config = WorkerConfig::default();
        let mut worker = timely::worker::Worker::new(config, channels.0, Some(Instant::now()));
        let arrived = Rc::new(RefCell::new(VecDeque::new()));
        let level = |scope: timely::dataflow::Scope<'_, Moment>| {
            let ((input, parcels), arrived) = (scope.new_input::<Parcel>(), arrived.clone());
            let received = parcels.unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                DistributorPact(|_| ByWorker),
                "receive",
                |_, _| {
                    move |input, _| {
                        input.for_each(|_, parcel| {
                            arrived.borrow_mut().push_back(std::mem::take(parcel))
                        });
                    }
                },
            );
            LevelInput { input, probe: received.probe().0, packing: Vec::new() }
        };
        let levels = match exchanges {
            0 => Vec::new(),
            _ => worker.dataflow(|scope| (0..exchanges).map(|_| level(scope)).collect()),
        };
        Self { levels, arrived, worker }
    }

    /// Sends a parcel at the level's current time, which is never after the parcel's own tick.
    pub fn send(&mut self, level: usize, mut parcel: Parcel) {
        self.levels[level - 1].input.send_batch(&mut parcel);
    }

    /// Sends what `encode` appends in a parcel like `empty`, at the latest when the level is advanced.
    pub fn pack(
        &mut self,
        level: usize,
        empty: Parcel,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let address = |parcel: &Parcel| (parcel.tick, parcel.worker, parcel.step, parcel.port);
        let packing = &mut self.levels[level - 1].packing;
        let at = packing.iter().position(|(parcel, _)| address(parcel) == address(&empty));
        let at = at.unwrap_or_else(|| {
            packing.push((empty, Vec::new()));
            packing.len() - 1
        });
        let bytes = &mut packing[at].1;
        let start = bytes.len() + 8;
        bytes.resize(start, 0);
        encode(bytes)?;
        let len = (bytes.len() - start) as u64;
        bytes[start - 8..start].copy_from_slice(&len.to_le_bytes());
        if bytes.len() >= PACKED_BYTES {
            let (parcel, bytes) = packing.swap_remove(at);
            self.send(level, Parcel { payload: Payload::Encoded(bytes), ..parcel });
        }
        Ok(())
    }

    /// This worker will send `level` nothing more for the tick.
    pub fn advance(&mut self, level: usize, epoch: u64, tick: u64) {
        for (parcel, bytes) in std::mem::take(&mut self.levels[level - 1].packing) {
            self.send(level, Parcel { payload: Payload::Encoded(bytes), ..parcel });
        }
        self.levels[level - 1].input.advance_to(moment(epoch, tick + 1));
    }

    /// Whether everything that any worker sent `level` for the tick has arrived.
    pub fn is_complete(&self, level: usize, epoch: u64, tick: u64) -> bool {
        // An input stays in the epoch of the tick that it was last advanced past.
        !self.levels[level - 1].probe.less_than(&moment(epoch, tick + 1))
    }

    pub fn next_arrival(&mut self) -> Option<Parcel> {
        self.arrived.borrow_mut().pop_front()
    }

    /// Lets timely work, after sleeping for up to `idle` if it has nothing to do. An unpark wakes it.
    pub fn step(&mut self, idle: Duration) {
        if !self.levels.is_empty() {
            self.worker.step_or_park(Some(idle));
        } else if !idle.is_zero() {
            std::thread::park_timeout(idle);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.worker.installed_dataflows().into_iter().for_each(|id| self.worker.drop_dataflow(id));
        // Dropping an input would close it, and tell the others that every tick is complete.
        // Without its dataflow that news goes nowhere.
        self.levels.clear();
    }
}

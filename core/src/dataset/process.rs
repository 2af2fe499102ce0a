//! `process`.

use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;

use super::keyed::{KeyType, needs_time, never_late};
use super::{Dataset, Keyed};
use crate::codec::{Key, OwnedKey};
use crate::operator::Gate;
use crate::operator::process::{FiresOn, InTimeOrder, Process, RunProcess, Timers};
use crate::plan::{Aspect, Body, Exchange, Meaning, Node};
use crate::record::{Data, without_paths};
use crate::rules::{CanOrderByTime, words};
use crate::shape::{AfterKeyed, IntoProcess, NeedsFinalRows, Shape, Static, Watermarked};

type AfterProcess<S, T, Time> =
    AfterKeyed<S, Time, <T as Timers>::State, NeedsFinalRows<S, IntoProcess>>;
type ByArrival<S, T> = AfterProcess<S, T, <T as Timers>::Time<<S as Shape>::Time>>;
type ByTime<S, T> = AfterProcess<S, T, Watermarked>;

impl<K: OwnedKey, V: Data, S: Shape> Keyed<K, V, S> {
    /// Runs your own code on each key's values, with state and timers.
    #[track_caller]
    pub fn process<P: Process<Key = K, In = V>>(
        self,
        process: P,
    ) -> Dataset<P::Out, ByArrival<S, P::Timers>>
    where
        P::Timers: FiresOn<S::Time>,
    {
        Dataset::of(self.by_arrival(process))
    }

    /// Like [`Keyed::process`], but a value waits until the watermark is past it. Each key's values and
    /// event-time timers then come in one order of time, whatever the order of the input. Late values are dropped.
    ///
    /// ```
    /// use penstock::prelude::*;
    ///
    /// /// Emits how long each reading came after the one before it.
    /// struct Gaps;
    ///
    /// impl Process for Gaps {
    ///     type Key = ();
    ///     type In = i64;
    ///     type State = i64;
    ///     type Out = i64;
    ///     type Timers = NoTimers;
    ///
    ///     fn on_row(&self, second: i64, cx: &mut Context<Self>) -> Result<(), BoxError> {
    ///         let last = std::mem::replace(cx.state(), second);
    ///         Ok(cx.emit(second - last))
    ///     }
    /// }
    ///
    /// let seconds = Session::new()?.table_of([7, 2, 3]).event_time(|s| Timestamp::from_secs(*s));
    /// assert_eq!(seconds.group_by(|_| ()).process_in_time_order(Gaps).collect()?, [2, 1, 4]);
    /// # Ok::<(), BoxError>(())
    /// ```
    #[track_caller]
    pub fn process_in_time_order<P: Process<Key = K, In = V>>(
        self,
        process: P,
    ) -> Dataset<P::Out, ByTime<S, P::Timers>>
    where
        S::Time: CanOrderByTime,
    {
        Dataset::of(self.by_time(process))
    }

    /// Gives the processor that follows a first value for each key of `table`.
    ///
    /// The table is read when a query starts whose checkpoint does not have the step yet, and is committed
    /// with that start. Two rows with one key are an error.
    pub fn starting_from<State: Data>(
        self,
        table: Dataset<(K, State), Static>,
    ) -> StartingFrom<K, V, S, State>
    where
        K: Data + Key<Owned = K>,
    {
        let keyed = table.group_by_with(|(key, state): (K, State), out| {
            // The key's text is for the error about two rows with it.
            let shown = serde_json::to_string(&key).unwrap_or_default();
            out.push(key, (shown, state));
            Ok(())
        });
        StartingFrom { keyed: self, table: keyed.unrouted(false), state: PhantomData }
    }

    fn by_arrival<P: Process<Key = K, In = V>>(self, process: P) -> Node {
        let input = self.routed(false, || if P::Timers::EVENT { Gate::ByTime } else { Gate::Open });
        let process = Arc::new(process);
        let delay = input.delay_in_source_order().filter(|_| P::Timers::EVENT);
        let body =
            Body::running(move |setup| RunProcess::new(process.clone(), delay, setup.boundaries));
        let exchange = Exchange { needs_holds: delay.is_some(), ..Self::in_source_order() };
        let node = Self::processing::<P>(input, exchange, body, false);
        if P::Timers::EVENT { needs_time(node) } else { never_late(node) }
    }

    fn by_time<P: Process<Key = K, In = V>>(self, process: P) -> Node {
        let (input, process) = (self.routed(false, || Gate::ByTime), Arc::new(process));
        let body = Body::running(move |setup| {
            InTimeOrder::new(RunProcess::new(process.clone(), None, setup.boundaries))
        });
        needs_time(Self::processing::<P>(input, Self::in_source_order(), body, true))
    }

    fn processing<P: Process>(
        input: Arc<Node>,
        exchange: Exchange,
        body: Body,
        in_time_order: bool,
    ) -> Node {
        let meaning = |key| Meaning::Process { key, in_time_order };
        let state = KeyType::of::<K>().state(!P::Timers::CLOCK, meaning);
        let mut node = Node::stateful(state, vec![input], exchange, body)
            .needing_final_rows(words::<NeedsFinalRows<S, IntoProcess>>());
        node.label.words.extend(processor_words(type_name::<P>(), type_name::<P::State>()));
        node
    }
}

/// State of another type is refused as it loads, but state of the same type would load into any
/// processor. So a processor's name must stay for as long as that of its state does.
fn processor_words(processor: &str, state: &str) -> [(Aspect, String); 2] {
    let name = without_paths(processor).split('<').next().unwrap_or_default().to_owned();
    [(Aspect::Processor, processor.to_owned()), (Aspect::ProcessorOf(without_paths(state)), name)]
}

/// Keyed values, and the table of each key's first `State`. See [`Keyed::starting_from`].
#[must_use = "it does nothing until a processor takes it"]
pub struct StartingFrom<K, V, S, State> {
    keyed: Keyed<K, V, S>,
    table: Arc<Node>,
    state: PhantomData<fn() -> State>,
}

opaque_debug!(StartingFrom<K, V, S, State>);

impl<K: OwnedKey, V: Data, S: Shape, State> StartingFrom<K, V, S, State> {
    /// See [`Keyed::process`].
    #[track_caller]
    pub fn process<P: Process<Key = K, In = V, State = State>>(
        self,
        process: P,
    ) -> Dataset<P::Out, ByArrival<S, P::Timers>>
    where
        P::Timers: FiresOn<S::Time>,
    {
        Dataset::of(starting_from(self.table, self.keyed.by_arrival(process)))
    }

    /// See [`Keyed::process_in_time_order`].
    #[track_caller]
    pub fn process_in_time_order<P: Process<Key = K, In = V, State = State>>(
        self,
        process: P,
    ) -> Dataset<P::Out, ByTime<S, P::Timers>>
    where
        S::Time: CanOrderByTime,
    {
        Dataset::of(starting_from(self.table, self.keyed.by_time(process)))
    }
}

fn starting_from(table: Arc<Node>, mut node: Node) -> Node {
    node.label.words.insert(Aspect::FirstState, "a table".to_owned());
    Node { first_state: Some(table), ..node }
}

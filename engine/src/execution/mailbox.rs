//! The one queue that a query's thread waits on, so that it needs no `select` and misses no wake-up.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use penstock_core::error::Result;

use crate::runtime::{EventSender, RuntimeEvent};

/// Everything that a query's thread waits for comes as one of these.
pub(super) enum Message {
    Runtime(RuntimeEvent),
    /// The commit thread has finished a task, and gives the time that the sinks took to publish.
    /// Or it has failed, which it can also do between tasks.
    CommitThread(Result<Duration>),
    /// The [`Alarm`] has rung.
    Alarm,
}

/// The sending end. As a [`Waker`] it says that something has changed, without saying what: a source
/// has input, a manual clock has moved, or a handle has made a request. However often it is rung,
/// it sends one message until it is reset.
pub(super) struct Alarm {
    sender: mpsc::Sender<Message>,
    rung: AtomicBool,
}

impl Alarm {
    pub fn new() -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (sender, receiver) = mpsc::channel();
        (Arc::new(Self { sender, rung: AtomicBool::new(false) }), receiver)
    }

    /// Lets it ring again, and says whether it had rung. Reset it first and look for what has changed
    /// afterwards, so that a change in between rings again.
    pub fn reset(&self) -> bool {
        self.rung.swap(false, SeqCst)
    }

    pub fn has_rung(&self) -> bool {
        self.rung.load(SeqCst)
    }

    pub fn waker(self: &Arc<Self>) -> Waker {
        self.clone().into()
    }

    pub fn sender(&self) -> mpsc::Sender<Message> {
        self.sender.clone()
    }

    pub fn event_sender(&self) -> EventSender {
        let sender = self.sender();
        Arc::new(move |event| drop(sender.send(Message::Runtime(event))))
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, SeqCst) {
            let _ = self.sender.send(Message::Alarm);
        }
    }
}

/// The receiving end. Its clones are the same queue, which outlasts a run.
#[derive(Clone)]
pub(super) struct Mailbox(Rc<mpsc::Receiver<Message>>);

impl Mailbox {
    pub fn new(receiver: mpsc::Receiver<Message>) -> Self {
        Self(Rc::new(receiver))
    }

    pub fn next(&self) -> Message {
        self.0.recv().expect("the alarm keeps the mailbox open")
    }

    pub fn next_within(&self, timeout: Duration) -> Option<Message> {
        self.0.recv_timeout(timeout).ok()
    }

    /// Waits for the runtime's next event, and discards other messages. A failure is an error.
    pub fn next_event(&self) -> Result<RuntimeEvent> {
        loop {
            match self.next() {
                Message::Runtime(RuntimeEvent::Failed(error)) => return Err(error),
                Message::Runtime(event) => return Ok(event),
                Message::CommitThread(_) | Message::Alarm => {}
            }
        }
    }

    /// Discards what a run that has ended has left, so that the next does not take it for its own.
    pub fn clear(&self, alarm: &Alarm) {
        self.0.try_iter().for_each(drop);
        alarm.reset();
    }
}

//! In the leader: makes the handles of the followers' queries work as its own do.

use super::control::Control;
use crate::runtime::{Notice, Request, Runtime};

/// A follower's catch-up request that has not been answered. Each process numbers its own requests.
struct CatchUp {
    process: usize,
    number_there: u64,
    number_here: u64,
}

#[derive(Default)]
pub(super) struct FollowerRequests {
    catch_ups: Vec<CatchUp>,
    /// The followers have been told that the query is stopping.
    said_stopping: bool,
}

impl FollowerRequests {
    /// Makes a follower's request of this process's query.
    pub fn receive(&mut self, process: usize, request: Request, control: &Control) {
        match request {
            Request::Stop => control.request_stop(),
            Request::Drain => control.request_drain(),
            Request::CatchUp(number_there) => {
                let number_here = control.request_catch_up();
                self.catch_ups.push(CatchUp { process, number_there, number_here });
            }
        }
    }

    /// Answers the catch-up requests that have a number up to `met` here.
    pub fn answer(&mut self, met: u64, runtime: &Runtime) {
        for request in self.catch_ups.extract_if(.., |request| request.number_here <= met) {
            runtime.notify(request.process, Notice::CaughtUp(request.number_there));
        }
    }

    /// Tells the followers of a stop, once, so that their connectors give up waiting for a server.
    pub fn pass_on_stop(&mut self, runtime: &Runtime) {
        if !std::mem::replace(&mut self.said_stopping, true) {
            runtime.notify_all(Notice::Stopping);
        }
    }
}

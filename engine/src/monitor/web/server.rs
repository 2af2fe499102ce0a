//! The monitor's thread and its connections. It has a runtime of its own, so it neither needs the
//! application's nor minds it.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use futures::future::select;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use penstock_core::error::{Context, Result};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use super::address::{Hosts, bind};
use super::routes::Site;
use super::run_log::RunLog;
use crate::io::spawn;

/// Clients that hang must not use up the file descriptors that the queries need.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// A running web monitor, from [`Session::serve_monitor`](crate::Session::serve_monitor).
///
/// Dropping the handle leaves it serving. It ends with [`stop`](Self::stop) or with its session,
/// which it does not keep alive.
#[derive(Clone)]
pub struct MonitorServer {
    address: SocketAddr,
    running: Arc<Mutex<Option<Running>>>,
}

struct Running {
    /// Dropping it ends the thread.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl MonitorServer {
    /// Where it listens. If it was given port 0, this has the port that the system chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Closes its connections, and returns once the port is free.
    pub fn stop(&self) {
        let mut running = self.running.lock();
        if let Some(Running { stop, thread }) = running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }

    fn start(given: &str, run_log: Arc<RunLog>) -> Result<Self> {
        let listener = bind(given)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let site = Arc::new(Site { run_log, hosts: Hosts::new(given, address) });
        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        // The runtime is made on its own thread, since dropping one inside another panics.
        let thread = spawn("penstock-monitor".to_owned(), move || {
            let serve = || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(async {
                    let listener = TcpListener::from_std(listener)?;
                    let _ = report.send(Ok(()));
                    select(stopped, pin!(accept(listener, site))).await;
                    Ok::<_, std::io::Error>(())
                })
            };
            if let Err(error) = serve() {
                let _ = report.send(Err(error));
            }
        })?;
        started.recv().expect("the thread says whether it has started")?;
        tracing::info!("the monitor is at http://{address}");
        Ok(Self { address, running: Arc::new(Mutex::new(Some(Running { stop, thread }))) })
    }
}

impl std::fmt::Debug for MonitorServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("MonitorServer").field(&self.address).finish()
    }
}

/// Serves one request on each connection, until it is dropped.
async fn accept(listener: TcpListener, site: Arc<Site>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            // The process may be out of file descriptors for a while.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let answer = service_fn(|request| ready(Ok::<_, Infallible>(site.answer(&request))));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .serve_connection(TokioIo::new(socket), answer);
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

/// A session's monitors, and the log of runs that they all show.
#[derive(Default)]
pub(crate) struct Servers {
    pub run_log: Arc<RunLog>,
    all: Mutex<Vec<MonitorServer>>,
}

impl Servers {
    pub fn serve(&self, address: &str) -> Result<MonitorServer> {
        let server = MonitorServer::start(address, self.run_log.clone())
            .context(|| format!("cannot serve the monitor at `{address}`"))?;
        let mut all = self.all.lock();
        all.retain(|other| other.running.lock().is_some());
        all.push(server.clone());
        Ok(server)
    }

    /// Stops all the monitors, when the session ends.
    pub fn close(&self) {
        self.all.lock().drain(..).for_each(|server| server.stop());
    }
}

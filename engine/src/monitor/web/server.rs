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
use super::board::Board;
use super::routes::Site;
use crate::io::spawn;

/// Clients that hang must not use up the file descriptors that the queries need.
const CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);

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

    fn start(given: &str, board: Arc<Board>) -> Result<Self> {
        let listener = bind(given)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let site = Arc::new(Site { board, hosts: Hosts::new(given, address) });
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

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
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
            let _ = tokio::time::timeout(CONNECTION_LIFE, connection).await;
            drop(place);
        });
    }
}

/// A session's monitors, and the board that they all show.
#[derive(Default)]
pub(crate) struct Servers {
    pub board: Arc<Board>,
    all: Mutex<Vec<MonitorServer>>,
}

impl Servers {
    pub fn serve(&self, address: &str) -> Result<MonitorServer> {
        let server = MonitorServer::start(address, self.board.clone())
            .context(|| format!("cannot serve the monitor at `{address}`"))?;
        let mut all = self.all.lock();
        all.retain(|other| other.running.lock().is_some());
        all.push(server.clone());
        Ok(server)
    }

    pub fn close(&self) {
        self.all.lock().drain(..).for_each(|server| server.stop());
    }
}

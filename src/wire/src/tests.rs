use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::either::Either;

use super::*;

const LONG: Duration = Duration::from_secs(600);

fn frames(stream: TcpStream) -> codec::Frames {
    LengthDelimitedCodec::builder().max_frame_length(codec::LARGEST_FRAME).new_framed(Either::Left(stream))
}

/// Answers a text with its length: a long one only when it is let.
#[derive(Clone)]
struct Server {
    room: Room,
    arrived: Arc<AtomicUsize>,
    answers: Arc<Semaphore>,
}

impl Server {
    fn new() -> Self {
        Self { room: Room::default(), arrived: Arc::default(), answers: Arc::new(Semaphore::new(0)) }
    }

    async fn socket(&self) -> TcpStream {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let service = tarpc::server::serve(move |_, text: String| async move {
            if text.len() > 100 {
                server.arrived.fetch_add(1, Ordering::Relaxed);
                server.answers.acquire().await.unwrap().forget();
            }
            Ok(text.len())
        });
        let connection = Admitted(frames(listener.accept().await.unwrap().0));
        tokio::spawn(serve(requests(connection, self.room.clone(), service)));
        socket
    }

    async fn call(self, bytes: usize) -> usize {
        let new = tarpc::client::new(Default::default(), codec::transport(frames(self.socket().await)));
        new.spawn().call(within(LONG), "x".repeat(bytes)).await.unwrap()
    }

    /// Once so many have arrived, lets every task go as far as it can, and counts them again.
    async fn arrived(&self, least: usize) -> usize {
        while self.arrived.load(Ordering::Relaxed) < least {
            tokio::task::yield_now().await;
        }
        for _ in 0..10_000 {
            tokio::task::yield_now().await;
        }
        self.arrived.load(Ordering::Relaxed)
    }
}

/// Keeps the paused clock from leaping while sockets are awaited.
fn stop_clock() {
    tokio::spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
}

#[tokio::test(start_paused = true)]
async fn large_requests_take_turns_and_small_ones_pass_them() {
    stop_clock();
    let server = Server::new();
    let calls: Vec<_> = (0..5).map(|_| tokio::spawn(server.clone().call(16 << 20))).collect();
    assert_eq!(server.arrived(3).await, 3);
    assert_eq!(server.clone().call(10).await, 10);
    server.answers.add_permits(1);
    assert_eq!(server.arrived(4).await, 4);
    server.answers.add_permits(4);
    assert_eq!(futures::future::try_join_all(calls).await.unwrap(), [16 << 20; 5]);
}

#[tokio::test(start_paused = true)]
async fn a_sender_that_freezes_halfway_loses_its_turn() {
    stop_clock();
    let server = Server::new();
    let mut frozen = server.socket().await;
    frozen.write_u32(80 << 20).await.unwrap();
    server.arrived(0).await;
    tokio::spawn(server.clone().call(1 << 20));
    assert_eq!(server.arrived(0).await, 0);
    tokio::time::advance(Duration::from_secs(20)).await;
    assert_eq!(server.arrived(1).await, 1);
}

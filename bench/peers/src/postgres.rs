//! One table, and a producer's and a consumer's connection for each queue.
//!
//! A consumer locks the first rows of its queue, and acknowledges them by deleting them and committing. An idle one is woken
//! by its producer within this process, so neither polling nor NOTIFY is paid for.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use quorun_load::{Mark, System};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_postgres::{Client, NoTls};

use crate::Setup;

type Insert = (Bytes, oneshot::Sender<()>);

pub struct Postgres {
    setup: Setup,
    queues: Vec<Queue>,
}

struct Queue {
    inserts: mpsc::UnboundedSender<Insert>,
    filled: Arc<Notify>,
    consumer: Arc<Client>,
}

async fn connect() -> Result<Client> {
    let (client, connection) = tokio_postgres::connect("host=127.0.0.1 port=5440 user=postgres", NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Nothing can be measured once one of these has failed.
fn spawn(task: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(
        task.map(|ended| ended.inspect_err(|error| eprintln!("error: {error:#}")).map_err(|_| std::process::exit(1))),
    );
}

impl Postgres {
    pub async fn open(setup: Setup) -> Result<Self> {
        let (table, mut queues) = (&setup.prefix, Vec::new());
        let create = format!("CREATE TABLE {table} (queue int, id bigserial, body bytea, PRIMARY KEY (queue, id))");
        connect().await?.batch_execute(&create).await?;
        for queue in 0..setup.shape.producers {
            let ((inserts, waiting), filled) = (mpsc::unbounded_channel(), Arc::default());
            let insert = format!("INSERT INTO {table} (queue, body) SELECT {queue}, unnest($1::bytea[])");
            spawn(produce(connect().await?, insert, waiting, Arc::clone(&filled)));
            queues.push(Queue { inserts, filled, consumer: connect().await?.into() });
        }
        Ok(Self { setup, queues })
    }
}

/// All that waits goes into one statement.
async fn produce(
    client: Client,
    insert: String,
    mut waiting: mpsc::UnboundedReceiver<Insert>,
    filled: Arc<Notify>,
) -> Result<()> {
    let (insert, mut batch) = (client.prepare(&insert).await?, Vec::new());
    while waiting.recv_many(&mut batch, usize::MAX).await > 0 {
        client.execute(&insert, &[&batch.iter().map(|(body, _)| &body[..]).collect::<Vec<_>>()]).await?;
        filled.notify_one();
        batch.drain(..).for_each(|(_, stored)| _ = stored.send(()));
    }
    Ok(())
}

async fn consume(
    client: Arc<Client>,
    setup: Setup,
    queue: u32,
    filled: Arc<Notify>,
    marks: mpsc::UnboundedSender<Mark>,
) -> Result<()> {
    let (rows, window) = (format!("{} WHERE queue = {queue}", setup.prefix), setup.shape.window);
    let first = format!("SELECT id FROM {rows} ORDER BY id LIMIT {window}");
    let claim = format!("SELECT id, body FROM {rows} AND id = ANY (ARRAY({first})) ORDER BY id FOR UPDATE SKIP LOCKED");
    let (claim, ack) =
        (client.prepare(&claim).await?, client.prepare(&format!("DELETE FROM {rows} AND id = ANY ($1)")).await?);
    let mut done: Vec<i64> = Vec::new();
    loop {
        filled.notified().now_or_never();
        // Requests that are made together share one round trip.
        let mut claimed = match done.is_empty() {
            true => tokio::try_join!(biased; client.batch_execute("BEGIN"), client.query(&claim, &[]))?.1,
            false => {
                let (ids, renew) = ([&done as _], client.batch_execute("COMMIT AND CHAIN"));
                tokio::try_join!(biased; client.execute(&ack, &ids), renew, client.query(&claim, &[]))?.2
            }
        };
        done.clear();
        for row in claimed.drain(..) {
            done.push(row.get(0));
            marks.send(Mark::arrived(row.get(1))?).ok();
        }
        if done.is_empty() {
            client.batch_execute("COMMIT").await?;
            filled.notified().await;
        }
    }
}

impl System for Postgres {
    fn send(&self, producer: u32, _: String, payload: Bytes) -> LocalBoxFuture<'_, Result<()>> {
        let (stored, reply) = oneshot::channel();
        self.queues[producer as usize].inserts.send((payload, stored)).ok();
        async { Ok(reply.await?) }.boxed_local()
    }

    async fn consume(&self) -> Result<LocalBoxStream<'_, Result<Mark>>> {
        let (sender, mut marks) = mpsc::unbounded_channel();
        for (number, Queue { filled, consumer, .. }) in (0..).zip(&self.queues) {
            spawn(consume(consumer.clone(), self.setup.clone(), number, filled.clone(), sender.clone()));
        }
        Ok(stream::poll_fn(move |context| marks.poll_recv(context)).map(Ok).boxed_local())
    }
}

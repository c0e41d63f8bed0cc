//! JetStream. A queue is a work-queue stream on three nodes with a durable push consumer, and its clients talk to their leaders.

use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::jetstream::consumer::{PushConsumer, push};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{ClusterInfo, Config, RetentionPolicy};
use async_nats::jetstream::{Context, ContextBuilder};
use bytes::Bytes;
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::{LocalBoxStream, select_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use quorun_load::{Mark, System};

use crate::{NODES, Setup};

const RESEND_AFTER: Duration = Duration::from_millis(100);
const ACK_WAIT: Duration = Duration::from_secs(2);

pub struct Nats {
    setup: Setup,
    /// One for each producer.
    publishers: Vec<Context>,
    consumers: Vec<PushConsumer>,
}

/// The nodes are named n0, n1 and n2.
fn leader(cluster: &Option<ClusterInfo>) -> Result<u32> {
    Ok(cluster.as_ref().and_then(|cluster| cluster.leader.as_ref()).context("there is no leader")?[1..].parse()?)
}

impl Nats {
    pub async fn open(setup: Setup) -> Result<(Self, u32)> {
        let clients =
            try_join_all((0..NODES).map(|node| async_nats::connect(format!("127.0.0.1:{}", 4222 + node)))).await?;
        let nodes: Vec<_> =
            clients.into_iter().map(|it| ContextBuilder::new().timeout(Duration::from_secs(30)).build(it)).collect();
        let (mut publishers, mut consumers, mut first_leader) = (Vec::new(), Vec::new(), None);
        for name in (0..setup.shape.producers).map(|producer| setup.queue(producer)) {
            let config = Config {
                name: name.clone(),
                retention: RetentionPolicy::WorkQueue,
                num_replicas: 3,
                ..Config::default()
            };
            let stream = nodes[0].create_stream(config).await?;
            let config = push::Config {
                durable_name: Some("c".to_owned()),
                deliver_subject: format!("deliver.{name}"),
                max_ack_pending: setup.shape.window.into(),
                ack_wait: ACK_WAIT,
                ..push::Config::default()
            };
            let (sends, consumer) = (leader(&stream.cached_info().cluster)?, stream.create_consumer(config).await?);
            let delivers = if setup.expects_failure { sends } else { leader(&consumer.cached_info().cluster)? };
            publishers.push(nodes[setup.node_beside(sends)].clone());
            consumers.push(nodes[setup.node_beside(delivers)].get_consumer_from_stream("c", name).await?);
            first_leader.get_or_insert(sends);
        }
        Ok((Self { setup, publishers, consumers }, first_leader.unwrap_or(0)))
    }
}

impl System for Nats {
    fn send(&self, producer: u32, queue: String, payload: Bytes) -> LocalBoxFuture<'_, Result<()>> {
        let send = async move {
            let (node, subject) = (&self.publishers[producer as usize], format!("{}{queue}", self.setup.prefix));
            if !self.setup.expects_failure {
                return Ok(node.publish(subject, payload).await?.await.map(drop)?);
            }
            // What was sent to a dead leader is never answered. With an id, it is safe to send again.
            let id = Mark::read(&payload)?.number.to_string();
            loop {
                let message = PublishMessage::build().message_id(&id).payload(payload.clone());
                let sent = node.send_publish(subject.clone(), message).await?.into_future();
                let again = tokio::time::Instant::now() + RESEND_AFTER;
                match tokio::time::timeout_at(again, sent).await {
                    Ok(Ok(_)) => return Ok(()),
                    _ => tokio::time::sleep_until(again).await,
                }
            }
        };
        // A send that had to yield would be overtaken by the next.
        tokio::task::unconstrained(send).boxed_local()
    }

    async fn consume(&self) -> Result<LocalBoxStream<'_, Result<Mark>>> {
        let messages = select_all(try_join_all(self.consumers.iter().map(PushConsumer::messages)).await?);
        let marks = messages.err_into().and_then(async |message| {
            let mark = Mark::arrived(&message.payload);
            message.ack().await.map_err(anyhow::Error::from_boxed)?;
            mark
        });
        Ok(marks.try_filter(self.setup.filter()).boxed_local())
    }
}

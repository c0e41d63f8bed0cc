//! Quorum queues, with persistent messages, confirms and manual acknowledgements. Each queue's clients talk to its leader.

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::{LocalBoxStream, select_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use quorun_load::{Mark, System};

use crate::{NODES, Setup};

const PERSISTENT: u8 = 2;

pub struct RabbitMq {
    setup: Setup,
    /// One for each producer.
    publishers: Vec<Channel>,
    consumers: Vec<Channel>,
    _connections: Vec<Connection>,
}

async fn declare(channel: &Channel, queue: &str) -> Result<()> {
    let mut arguments = FieldTable::default();
    for (key, value) in [("x-queue-type", "quorum"), ("x-queue-leader-locator", "client-local")] {
        arguments.insert(key.into(), AMQPValue::LongString(value.into()));
    }
    channel.queue_declare(queue.into(), QueueDeclareOptions { durable: true, ..Default::default() }, arguments).await?;
    Ok(())
}

async fn connect() -> Result<Vec<Connection>> {
    let connect =
        async |node| Connection::connect(&format!("amqp://127.0.0.1:{}", 5672 + node), Default::default()).await;
    Ok(try_join_all((0..NODES).map(connect)).await?)
}

impl RabbitMq {
    pub async fn open(setup: Setup) -> Result<(Self, u32)> {
        let (sending, receiving) = (connect().await?, connect().await?);
        let (mut publishers, mut consumers) = (Vec::new(), Vec::new());
        for producer in 0..setup.shape.producers {
            if !setup.shape.is_keyed {
                declare(&sending[(producer % NODES) as usize].create_channel().await?, &setup.queue(producer)).await?;
            }
            let node = setup.node_beside(producer % NODES);
            publishers.push_mut(sending[node].create_channel().await?).confirm_select(Default::default()).await?;
            consumers
                .push_mut(receiving[node].create_channel().await?)
                .basic_qos(setup.shape.window, Default::default())
                .await?;
        }
        Ok((Self { setup, publishers, consumers, _connections: sending.into_iter().chain(receiving).collect() }, 0))
    }
}

impl System for RabbitMq {
    fn send(&self, producer: u32, queue: String, payload: Bytes) -> LocalBoxFuture<'_, Result<()>> {
        let send = async move {
            let (channel, queue) = (&self.publishers[producer as usize], format!("{}{queue}", self.setup.prefix));
            if self.setup.shape.is_keyed {
                declare(channel, &queue).await?;
            }
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
            let sent = channel.basic_publish("".into(), queue.into(), Default::default(), &payload, properties).await?;
            ensure!(sent.await?.is_ack(), "a message was refused");
            Ok(())
        };
        send.boxed_local()
    }

    async fn consume(&self) -> Result<LocalBoxStream<'_, Result<Mark>>> {
        let subscribe = (0..).zip(&self.consumers).map(|(producer, channel)| {
            channel.basic_consume(
                self.setup.queue(producer).into(),
                "".into(),
                Default::default(),
                FieldTable::default(),
            )
        });
        let marks = select_all(try_join_all(subscribe).await?).err_into().and_then(async |delivery| {
            let mark = Mark::arrived(&delivery.data);
            // The first poll queues the acknowledgement. The rest would only wait until that has been written.
            delivery.ack(Default::default()).now_or_never().transpose()?;
            mark
        });
        Ok(marks.try_filter(self.setup.filter()).boxed_local())
    }
}

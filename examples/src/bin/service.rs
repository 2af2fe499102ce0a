//! A query inside a tokio service. Each request is answered once its order is committed, and a
//! task of its own takes the results as a `Stream`.

use penstock::connectors::{Forward, Sender, channel};
use penstock::prelude::*;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    item: String,
    quantity: i64,
}

async fn handle_request(orders: Sender<Order>, order: Order) -> penstock::Result<String> {
    let reply = format!("accepted {} {}", order.quantity, order.item);
    // The first wait is for room in the channel, and the second for the commit.
    let receipt = orders.send(order).await?;
    receipt.await?;
    Ok(reply)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // After a signal, the requests that are not yet committed get an error and not a reply.
    let session = Session::builder().stop_on_signal(true).build()?;
    let (sender, source) = channel(1024);
    let (sink, mut totals) = Forward::channel(1024);
    let orders = session.read_stream().source(source).load::<Order>()?;

    let query = stream_query! {
        from order in orders;
        group by order.item;
        aggregate sold = sum(order.quantity);
        select (item, sold);
        into sink;
        mode Update;
    }
    .start_async()
    .await?;

    let dashboard = tokio::spawn(async move {
        while let Some((item, sold)) = totals.next().await {
            println!("{item}: {sold} sold");
        }
    });

    let mut requests = JoinSet::new();
    for (item, quantity) in [("tea", 2), ("coffee", 1), ("tea", 3)] {
        requests.spawn(handle_request(sender.clone(), Order { item: item.into(), quantity }));
    }
    while let Some(reply) = requests.join_next().await {
        println!("{}", reply??);
    }

    // The stream of totals ends with the query.
    query.stop_async().await?;
    Ok(dashboard.await?)
}

//! The network between the servers and their database: a proxy on loopback.

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub struct Link {
    pub address: SocketAddr,
    state: watch::Sender<State>,
    _proxy: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Up,
    /// Every connection is closed, old or new.
    Cut,
    /// Nothing gets through until the link is up again, and then everything does.
    Stalled,
    /// The connections open now never carry another byte, and neither end is told. A firewall that
    /// restarts does this.
    Forgetting,
}

impl Link {
    pub async fn to(database: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (state, states)) =
            (listener.local_addr().unwrap(), watch::channel(State::Up));
        let mut proxy = JoinSet::new();
        proxy.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, database.clone(), states.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, state, _proxy: proxy }
    }

    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }
}

async fn relay(
    mut client: TcpStream,
    database: PathBuf,
    mut states: watch::Receiver<State>,
) -> std::io::Result<()> {
    let mut server = UnixStream::connect(database).await?;
    client.set_nodelay(true)?;
    let mut relaying = Box::pin(copy_bidirectional(&mut client, &mut server));
    loop {
        let state = *states.borrow_and_update();
        match state {
            State::Cut => return Ok(()),
            State::Forgetting => break,
            State::Up | State::Stalled => tokio::select! {
                ended = &mut relaying, if state == State::Up => return ended.map(drop),
                changed = states.changed() => changed.map_err(std::io::Error::other)?,
            },
        }
    }
    drop(relaying);
    let (mut asked, mut answered) = (sink(), sink());
    tokio::try_join!(copy(&mut client, &mut asked), copy(&mut server, &mut answered)).map(drop)
}

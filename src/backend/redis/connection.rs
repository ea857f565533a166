use std::time::Duration;

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, Cmd, FromRedisValue, InfoDict, IntoConnectionInfo, RedisError, RedisResult,
    ScriptInvocation,
};

/// The longest that anything waits for the server, whatever a host's connection allows.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) enum Connection {
    Server(ConnectionManager),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(super) async fn open(url: &str) -> RedisResult<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        // Otherwise a connection to a machine that has vanished is kept for a quarter of an hour.
        #[cfg(target_os = "linux")]
        let tcp = tcp.set_user_timeout(2 * TIMEOUT);
        let address = url.trim().into_connection_info()?.set_tcp_settings(tcp.clone());

        // Callers have their own ways to wait out an outage, so fail at once.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let client = Client::open(address.clone())?;
        let server = Self::Server(ConnectionManager::new_with_config(client, config).await?);

        let info = server.ask_each::<InfoDict>(redis::cmd("INFO").arg("cluster")).await?;
        if !info.iter().any(|info| info.get("cluster_enabled") == Some(true)) {
            return Ok(server);
        }
        let cluster = ClusterClient::builder([address])
            .tcp_settings(tcp)
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .build()?;
        Ok(Self::Cluster(cluster.get_async_connection().await?))
    }

    /// Runs a script, which must be harmless to repeat.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        self.reconnecting(|connection| async move {
            match connection {
                Self::Server(mut server) => script.invoke_async(&mut server).await,
                Self::Cluster(mut cluster) => script.invoke_async(&mut cluster).await,
            }
        })
        .await
    }

    /// What each node answers to `command`, replicas included. There are no answers if the command
    /// is forbidden, as CONFIG is on managed servers.
    pub(super) async fn ask_each<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<Vec<T>> {
        let ask = |connection| async move {
            match connection {
                Self::Server(mut server) => Ok(vec![command.query_async(&mut server).await?]),
                Self::Cluster(mut cluster) => {
                    let all = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllNodes, None));
                    let by_node = cluster.route_command(command.clone(), all).await?;
                    let by_node = by_node.extract_error()?.into_map_iter().into_iter().flatten();
                    by_node.map(|(_, answer)| Ok(redis::from_redis_value(answer)?)).collect()
                }
            }
        };
        match self.reconnecting(ask).await {
            Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(Vec::new()),
            answers => answers,
        }
    }

    /// The driver learns that a connection is dead only by failing a command on it, and reconnects
    /// for the next. A second try hides that from callers when the server is well.
    async fn reconnecting<T, F>(&self, attempt: impl Fn(Self) -> F) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let attempts = async {
            match attempt(self.clone()).await {
                Err(error) if error.is_io_error() && !error.is_timeout() => {}
                outcome => return outcome,
            }
            attempt(self.clone()).await
        };
        let late = |elapsed| Err(RedisError::from(std::io::Error::from(elapsed)));
        tokio::time::timeout(TIMEOUT, attempts).await.unwrap_or_else(late)
    }
}

# How each kind of server runs. Sourced by `server`, which sets $directory and $port and works in $directory.
#
#   KIND_prepare ARGUMENT...   runs once: initializes the data, and sets $address and the array $launch
#   KIND_is_ready              succeeds once the server responds

user=tester
password=s3cret-for-tests

# PostgreSQL and PgBouncer refuse to run as root.
unprivileged=()
drop_privileges() {
    ((EUID)) && return
    chown nobody "$directory"
    unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
}

choose_postgres_user() {
    if ((EUID == 0)) && [[ ${TEST_WIDE:-} ]]; then
        # This build is in root's home, which `nobody` cannot read, so map root to another user id.
        unprivileged=(unshare --map-user=65534 --map-group=65534)
    else
        drop_privileges
    fi
}

postgres_prepare() {
    choose_postgres_user
    echo "$password" | install -m 644 /dev/stdin password
    # SCRAM would add noticeable time to every connection of an unoptimised client. `md5` makes the server store
    # that kind of hash, since with a SCRAM verifier it derives a key to check each plain password.
    "${unprivileged[@]}" initdb -D data -U "$user" --pwfile=password --auth-host=password --auth-local=md5 \
        --encoding=UTF8 --locale=C.UTF-8 --no-sync
    set_postgres_launch "$@"
}
set_postgres_launch() {
    address=postgres://$user:$password@127.0.0.1:$port/postgres
    launch=("${unprivileged[@]}" postgres -D "$directory/data" -h 127.0.0.1 -p "$port" -k "$directory"
        -c fsync=on -c max_connections=500 -c timezone=UTC "$@")
}
postgres_is_ready() { pg_isready -h "$directory" -p "$port" -U "$user" -d postgres; }

# A streaming standby. It takes the URL of its primary.
postgres-replica_prepare() {
    choose_postgres_user
    "${unprivileged[@]}" pg_basebackup -D data -d "$1" --write-recovery-conf --checkpoint=fast --no-sync
    set_postgres_launch "${@:2}"
}
postgres-replica_is_ready() { postgres_is_ready; }

# Takes the URL of the PostgreSQL server, then lines of pgbouncer.ini. The pool is larger than any test needs.
# Round-robin reuse makes a dependence on session state fail quickly.
pgbouncer_prepare() {
    [[ ${1:-} =~ ://([^:@/]+):?([^@]*)@([^:/?]+):?([0-9]*)(/[^?]*)? ]] ||
        exit_with_error "PgBouncer needs a URL like postgres://user:password@host:port/database"
    local url_parts=("${BASH_REMATCH[@]}")
    drop_privileges
    printf '"%s" "%b"\n' "${url_parts[1]}" "${url_parts[2]//%/\\x}" | install -m 644 /dev/stdin users
    install -m 644 /dev/stdin pgbouncer.ini <<INI
[databases]
* = host=${url_parts[3]} port=${url_parts[4]:-5432}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = 100
server_round_robin = 1
server_login_retry = 1
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
$(printf '%s\n' "${@:2}")
INI
    address=postgres://${url_parts[1]}:${url_parts[2]}@127.0.0.1:$port${url_parts[5]}
    launch=("${unprivileged[@]}" pgbouncer pgbouncer.ini)
}
pgbouncer_is_ready() { is_port_in_use "$port"; }

# pgpool-II, which sends every read that it may to the standby. Takes the URLs of a private primary and its standby,
# then lines of pgpool.conf.
pgpool_prepare() {
    local index url_pattern=':([0-9]+)/'
    cat >pgpool.conf <<CONF
backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'
port = $port
pcp_listen_addresses = '127.0.0.1'
pcp_port = $((port + 1))
socket_dir = '$directory'
pcp_socket_dir = '$directory'
logdir = '$directory'
pid_file_name = '$directory/pid'
pool_passwd = ''
num_init_children = 60
sr_check_user = '$user'
sr_check_password = '$password'
failover_on_backend_error = off
$(printf '%s\n' "${@:3}")
CONF
    for index in 0 1; do
        [[ ${1:-} =~ $url_pattern ]] || exit_with_error "pgpool-II needs the URLs of a primary and its standby"
        printf "backend_hostname$index = '127.0.0.1'\nbackend_port$index = %s\nbackend_weight$index = $index\n" \
            "${BASH_REMATCH[1]}" >>pgpool.conf
        shift
    done
    touch pcp.conf
    address=postgres://$user:$password@127.0.0.1:$port/postgres
    launch=(pgpool --dont-detach --config-file="$directory/pgpool.conf" --pcp-file="$directory/pcp.conf")
}
pgpool_is_ready() { psql "$address" -c 'SELECT 1'; }

mysql_prepare() {
    # A private tmpdir, because a starting server deletes the temporary tables it finds there.
    local common=(--no-defaults --datadir="$directory/data" --tmpdir="$directory")
    ((EUID)) || common+=(--user=root)
    if [[ $mysql_version ]]; then
        mysql_client=$cache/$mysql_directory/bin/mysql
        launch=("$cache/$mysql_directory/bin/mysqld" "${common[@]}")
        if [[ $mysql_version == 5.7 ]]; then
            # This build does not find its error messages. The packet limit is that of later versions.
            launch+=(--lc-messages-dir="$cache/$mysql_directory/share/mysql" --max-allowed-packet=64M)
        else
            launch+=(--mysqlx=OFF)
        fi
        "${launch[@]}" --initialize-insecure 2>&1
    else
        mysql_client=mariadb
        launch=(mariadbd "${common[@]}")
        mariadb-install-db "${common[@]}" --skip-test-db --skip-name-resolve
    fi
    cat >init.sql <<SQL
CREATE DATABASE IF NOT EXISTS test;
CREATE USER IF NOT EXISTS '$user'@'%' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO '$user'@'%' WITH GRANT OPTION;
SQL
    address=mysql://$user:$password@127.0.0.1:$port/test
    launch+=(--bind-address=127.0.0.1 --port="$port" --socket="$directory/socket" --skip-name-resolve
        --init-file="$directory/init.sql" --innodb-flush-log-at-trx-commit=1 --max-connections=500
        --default-time-zone=+00:00 --character-set-server=utf8mb4 "$@")
}
mysql_is_ready() { "$mysql_client" --no-defaults -S "$directory/socket" -u "$user" -p"$password" -e 'SELECT 1'; }

mariadb_prepare() { mysql_version= mysql_prepare "$@"; }
mariadb_is_ready() { mysql_is_ready; }

# A Galera cluster of one MariaDB node.
galera_prepare() {
    mariadb_prepare --wsrep-on=ON --wsrep-provider="$galera_library" --wsrep-cluster-address=gcomm:// \
        --wsrep-node-address=127.0.0.1 --binlog-format=ROW --innodb-autoinc-lock-mode=2 \
        --wsrep-provider-options="gmcast.listen_addr=tcp://127.0.0.1:$((port + 1));gcache.size=1M" "$@"
}
galera_is_ready() { mysql_is_ready; }

# r-nacos is configured by environment variables, so its arguments are NAME=value.
nacos_prepare() {
    address=127.0.0.1:$port
    touch .env
    launch=(env RNACOS_SDK_HOST=127.0.0.1 RNACOS_CONSOLE_HOST=127.0.0.1 RNACOS_HTTP_PORT="$port"
        RNACOS_GRPC_PORT=$((port + 1)) RNACOS_HTTP_CONSOLE_PORT=0 RNACOS_DATA_DIR="$directory/data"
        RNACOS_HTTP_WORKERS=2 RNACOS_API_LOGIN_ONE_MINUTE_LIMIT=100000 RUST_LOG=warn
        RNACOS_INIT_ADMIN_USERNAME="$user" RNACOS_INIT_ADMIN_PASSWORD="$password"
        "$@" "$cache/rnacos/bin/rnacos")
}
call_nacos() { curl -fsS --noproxy '*' --max-time 10 "http://$address/nacos/v1/$1" "${@:2}"; }
nacos_is_ready() { call_nacos 'ns/instance/list?serviceName=ready'; }

nacos-auth_prepare() { nacos_prepare RNACOS_ENABLE_OPEN_API_AUTH=true "$@"; }
nacos-auth_is_ready() { call_nacos auth/login -d "username=$user&password=$password"; }

redis_prepare() {
    address=redis://127.0.0.1:$port
    launch=(redis-server --bind 127.0.0.1 --port "$port" --cluster-port $((port + 1)) --dir "$directory"
        --repl-diskless-sync-delay 0 "$@")
}
# NOAUTH also shows that the server is running.
redis_is_ready() { [[ $(redis-cli -h 127.0.0.1 -p "$port" ping) =~ PONG|NOAUTH ]]; }

redis-tls_prepare() {
    redis_prepare --port 0 --tls-port "$port" "$@"
    address=rediss://127.0.0.1:$port
}
redis-tls_is_ready() { is_port_in_use "$port"; }

# Takes lines of sentinel.conf. With `tls-cert-file` among them, it accepts only TLS.
redis-sentinel_prepare() {
    printf '%s\n' "$@" >sentinel.conf
    address=redis://127.0.0.1:$port
    launch=(redis-server sentinel.conf --sentinel --bind 127.0.0.1 --port "$port" --dir "$directory")
    if [[ $* == *tls-cert-file* ]]; then
        address=rediss://127.0.0.1:$port
        launch+=(--port 0 --tls-port "$port")
    fi
}
redis-sentinel_is_ready() { is_port_in_use "$port"; }

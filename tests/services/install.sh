# Finds the programs that the tests need, and installs the missing ones. Sourced.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/nacos-partition
PATH=$PATH:/usr/sbin

log_message() { echo "tests: $*" >&2; }
exit_with_error() { log_message "$@"; exit 1; }

# Debian does not put PostgreSQL's programs on the PATH. The newest version comes first.
for bin_directory in $(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V); do PATH=$bin_directory:$PATH; done
if [[ ${TEST_WIDE:-} ]]; then PATH=$cache/postgres/bin:$PATH; fi

# The version of MySQL from conda-forge that the kind `mysql` runs. If it is empty, that kind runs Debian's MariaDB.
mysql_version=${TEST_MYSQL_VERSION:-${TEST_WIDE:+latest}}
mysql_directory=mysql-$mysql_version
galera_library=/usr/lib/galera/libgalera_smm.so

# install_packages PROGRAM:PACKAGE...: installs the Debian package of each missing program, or file with an absolute path.
install_packages() {
    local pair missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
    for pair; do
        command -v "${pair%:*}" >/dev/null || [[ $pair == /* && -e ${pair%:*} ]] || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || exit_with_error "install your system's equivalent of these Debian packages: ${missing[*]}"
    if ((EUID)); then
        command -v sudo >/dev/null || exit_with_error "run this as root first: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    log_message "installing with apt-get: ${missing[*]}"
    # Parallel tests may install at once, and `apt-get update` does not wait for its lock.
    { flock 7 && "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } >&2 7<"${BASH_SOURCE[0]}" ||
        exit_with_error "apt-get could not install: ${missing[*]}"
}

# install_conda_packages DIRECTORY PROGRAM PACKAGE...
install_conda_packages() {
    [[ -x $cache/$1/bin/$2 ]] && return
    command -v micromamba >/dev/null || exit_with_error "${*:3} comes from conda-forge: install micromamba first"
    log_message "installing from conda-forge into $cache/$1: ${*:3}"
    micromamba create -qy -p "$cache/$1" --override-channels -c conda-forge "${@:3}" >&2
}

install_rnacos() {
    [[ -x $cache/rnacos/bin/rnacos ]] && return
    log_message "building r-nacos into $cache/rnacos, which takes several minutes, once"
    # Only the password hash is optimised: r-nacos checks one login at a time.
    CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off \
        cargo install rnacos --version 0.8.8 --locked --root "$cache/rnacos" \
        --config=profile.release.package.{bcrypt,blowfish}.opt-level=3 >&2
}

install_mysql() {
    case $mysql_version in
        '') install_server mariadb ;;
        5.7) install_conda_packages "$mysql_directory" mysqld mysql=5.7 ;;
        8.0) install_conda_packages "$mysql_directory" mysqld mysql-server=8.0 mysql-client=8.0 ;;
        latest) install_conda_packages "$mysql_directory" mysqld mysql-server mysql-client ;;
        *) exit_with_error "unknown MySQL version '$mysql_version': choose 5.7, 8.0 or latest" ;;
    esac
}

# install_server KIND
install_server() {
    install_packages cc:build-essential pgrep:procps setsid:util-linux
    case $1${TEST_WIDE:+-wide} in
        postgres | postgres-replica) install_packages initdb:postgresql ;;
        postgres*-wide) install_conda_packages postgres initdb postgresql ;;
        mysql | mysql-wide) install_mysql ;;
        mariadb*) install_packages mariadb-install-db:mariadb-server-core mariadb:mariadb-client-core ;;
        galera*) install_server mariadb && install_packages "$galera_library:galera-4" ;;
        pgpool*) install_packages pgpool:pgpool2 ;;
        pgbouncer*) install_packages pgbouncer:pgbouncer ;;
        redis*) install_packages redis-server:redis-server ;;
        nacos*) install_packages curl:curl && install_rnacos ;;
        *) exit_with_error "unknown server kind '$1': choose postgres, postgres-replica, mysql, mariadb, galera, pgbouncer, pgpool, nacos, nacos-auth, redis, redis-tls or redis-sentinel" ;;
    esac
}

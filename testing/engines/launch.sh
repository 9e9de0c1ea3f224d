# Sourced by start-vllm and start-sglang: installs an engine and its model, and runs it contained.
engines=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tools="${XDG_CACHE_HOME:-$HOME/.cache}/kvfence-ci"
mkdir -p "$tools"

model_name=HuggingFaceTB/SmolLM2-135M-Instruct
model_folder="$tools/smollm2-${KVFENCE_ENGINE_LAYERS:-all}-layers${KVFENCE_ENGINE_THIN:+-thin}"
if [ -n "${KVFENCE_ENGINE_MODEL:-}" ]; then
  model_name=$KVFENCE_ENGINE_MODEL
  model_folder="$tools/${model_name##*/}-${KVFENCE_ENGINE_LAYERS:-all}-layers"
fi
stop_grace_seconds=5

# Unix sockets are made in here, so the path has to stay short.
scratch=$(mktemp -d /tmp/kvfence-engine.XXXXXX)
group=

trap 'stop_group; rm -rf "$scratch"' EXIT
trap 'exit 143' TERM
trap 'exit 130' INT

# Runs a command to its end in a process group of its own, because engines leave children behind.
supervise() {
  local status=0
  set -m
  {
    set +m
    kill_group_if_orphaned &
    "$@"
  } </dev/null &
  group=$!
  set +m
  wait "$group" || status=$?
  stop_group
  return "$status"
}

# No trap runs after SIGKILL, so the group also watches this script from the inside.
kill_group_if_orphaned() {
  while kill -0 $$ 2>/dev/null; do
    sleep 1
  done
  rm -rf "$scratch"
  kill -KILL 0
}

stop_group() {
  [ -n "$group" ] || return 0
  # Asking first lets an engine remove its shared memory.
  if kill -TERM "$group" 2>/dev/null; then
    timeout "$stop_grace_seconds" tail --pid="$group" --sleep-interval=0.1 --follow /dev/null || true
  fi
  kill -KILL -- "-$group" 2>/dev/null || true
  group=
}

# install_packages VENV [arguments of uv pip install]
install_packages() {
  local venv=$1
  shift
  # Names the packages, so that a change in them is installed too. Flags may hold scratch paths.
  local wanted="$*"
  wanted=${wanted%% --*}
  grep -qxFs -- "$wanted" "$venv/.installed" && return
  # Test files start engines at the same time, so another may finish the install while this waits.
  exec 9>"$tools/install.lock"
  flock 9
  # Written last, so that an interrupted install is taken up again.
  if ! grep -qxFs -- "$wanted" "$venv/.installed"; then
    # uv links packages from its cache, so the engines share one copy of PyTorch.
    python3 -m venv "$tools/uv"
    "$tools/uv/bin/pip" install --quiet 'uv==0.13.15'
    [ -x "$venv/bin/python" ] || python3 -m venv --without-pip "$venv"
    "$tools/uv/bin/uv" pip install --quiet --python "$venv/bin/python" "$@"
    echo "$wanted" >"$venv/.installed"
  fi
  exec 9>&-
}

# install_model VENV
install_model() {
  [ -d "$model_folder" ] && return
  flock "$tools/install.lock" "$1/bin/python" "$engines/write_model.py" \
    "$model_name" "$model_folder" ${KVFENCE_ENGINE_LAYERS:+"--layers=$KVFENCE_ENGINE_LAYERS"} \
    ${KVFENCE_ENGINE_THIN:+--thin}
}

# exec_contained VENV PREFIX [NAME=value ...] COMMAND...
# Of the caller's environment, the engine sees only PYTHONPATH and names that start with PREFIX or
# KVFENCE_. It gets no credentials or proxies, and has no reason to leave loopback.
exec_contained() {
  local venv=$1 prefix=$2 name inherited=()
  shift 2
  for name in $(compgen -e); do
    case $name in
      "$prefix"* | KVFENCE_* | PYTHONPATH | OTEL_EXPORTER_OTLP_TRACES_PROTOCOL) inherited+=("$name=${!name}") ;;
    esac
  done
  # A home that lasts keeps what the engine learns about model classes, which shortens later starts.
  mkdir -p "$venv/home"
  exec env -i \
    PATH="$venv/bin:/usr/bin:/bin" HOME="$venv/home" TMPDIR="$scratch" LANG=C.UTF-8 \
    PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 \
    HF_HUB_OFFLINE=1 DO_NOT_TRACK=1 GLOO_SOCKET_IFNAME=lo \
    "${inherited[@]}" "$@"
}

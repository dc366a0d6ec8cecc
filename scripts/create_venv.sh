#!/usr/bin/env bash
# Creates .venv in the working directory, or replaces one that was made for another interpreter.
# The interpreter is $PYTHON, else that of the sourced ROS, else the version in .python-version.
set -euo pipefail
version=$(<.python-version)

exit_with_error() {
    echo "error: $1" >&2
    exit 2
}

# Prints the real path of interpreter $1 if its sys.version_info, `v`, satisfies expression $2.
resolve_python() {
    $1 -c "import os, sys; v = sys.version_info; assert $2; print(os.path.realpath(sys.executable))" 2>/dev/null
}

# Prints the path of Python $version, which uv finds or downloads. pip supplies uv if necessary.
fetch_python() (
    directory=$(mktemp -d)
    trap 'rm -rf "$directory"' EXIT
    PATH=$PATH:$directory/bin
    command -v uv >/dev/null ||
        { python3 -m venv "$directory" && "$directory/bin/pip" install uv; } >/dev/null &&
        uv venv --no-project --python "$version" "$directory/probe" >/dev/null &&
        realpath "$directory/probe/bin/python"
)

system_packages=false
if [[ ${ROS_DISTRO:-} ]]; then
    system_packages=true
    # rclpy is compiled for the interpreter that runs `ros2`, which need not be PATH's python3.
    ros2=$(command -v ros2) || exit_with_error "ROS_DISTRO is set but ros2 is not on PATH; source ROS's setup.bash, or unset ROS_DISTRO"
    PYTHON=${PYTHON:-$(sed -n '1s/^#!//p' "$ros2")}
fi

if [[ ${PYTHON:-} ]]; then
    python=$(resolve_python "$PYTHON" "v >= (3, 12)") ||
        exit_with_error "$PYTHON is not Python 3.12 or later; use ROS 2 Jazzy or later, or Python $version without ROS"
else
    condition="v[:2] == (${version/./, })"
    python=$(resolve_python .venv/bin/python "$condition" || resolve_python "python$version" "$condition" || {
        echo "Looking for Python $version with uv" >&2
        fetch_python 2>/dev/null
    }) || exit_with_error "Python $version is not on PATH and uv could not download it; install python$version and run make again"
fi

if [[ -x .venv/bin/pip && .venv/bin/python -ef $python ]] &&
    grep -qx "include-system-site-packages = $system_packages" .venv/pyvenv.cfg; then
    exit 0
fi
echo "Creating .venv with $python"
"$python" -m venv --clear ${ROS_DISTRO:+--system-site-packages} .venv

# `ros2 launch` runs the launch file in ROS's interpreter. If colcon built this package from a venv,
# append that venv's packages to PYTHONPATH, so that the launch file imports what the nodes import.
_tofgesture_venv=$(sed -n '1s|^#!\(.*\)/bin/python.*|\1|p' "$COLCON_CURRENT_PREFIX/lib/tofgesture/tofgesture")
if [ -f "$_tofgesture_venv/pyvenv.cfg" ]; then
  _tofgesture_site=$(echo "$_tofgesture_venv"/lib/python3*/site-packages)
  case ":$PYTHONPATH:" in
    *":$_tofgesture_site:"*) ;;
    *) export PYTHONPATH="${PYTHONPATH:+${PYTHONPATH%:}:}$_tofgesture_site" ;;
  esac
fi
unset _tofgesture_venv _tofgesture_site

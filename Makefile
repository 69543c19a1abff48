PYTHON ?= python3
WORKERS ?= 8
BIN := .venv/bin
INPUTS := pyproject.toml requirements.txt
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.txt

# With it, each of the hundreds of processes that the tests start would compile overlay anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint prepare test bench race chaos
.DELETE_ON_ERROR:

install: $(BIN)/overlay

demo: install
	@$(BIN)/overlay demo

lint: .venv/dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -s sh drones/*.sh site-configs/ssh/overlay-only

# The second step compiles once what each worker would. If either fails, a test fails later, and says why.
prepare: .venv/dev-tools
	-$(BIN)/python -m tests.programs
	-$(BIN)/pytest --collect-only >/dev/null

# Far more workers than cores, as the lab's tests mostly wait. numpy's idle threads would spin in every process.
test: .venv/dev-tools
	@$(MAKE) --no-print-directory --jobs=2 lint prepare
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist loadgroup --durations 20

bench: install
	@$(BIN)/python -m benchmarks.scale $(ROWS)

race: install
	$(BIN)/python -m benchmarks.race run

chaos: install
	$(BIN)/python -m benchmarks.chaos

$(BIN)/overlay: $(INPUTS) | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@$(BIN)/python -m compileall -q overlay
	@touch $@

.venv/dev-tools: $(BIN)/overlay
	$(PIP_INSTALL) --no-compile --editable '.[dev]'
	@touch $@

# Debian's python3 comes without pip. apt can fetch its wheel without root, into a state of our own.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "Overlay needs Python 3.11 or later: apt-get install python3-venv, or make PYTHON=/path/to/python" >&2; exit 1; }
	@if $(PYTHON) -c 'import ensurepip' 2>/dev/null; then $(PYTHON) -m venv .venv; else ( \
	  echo "Fetching pip with apt, because $(PYTHON) has none" >&2 && \
	  $(PYTHON) -m venv --without-pip .venv && \
	  cd "$$(mktemp -d)" && trap 'rm -rf "$$PWD"' EXIT && mkdir -p lists/partial && \
	  printf 'Dir::State::Lists "%s/lists"; Dir::Cache "%s"; APT::Sandbox::User "%s";\n#clear APT::Update;\n' \
	    "$$PWD" "$$PWD" "$$(id -un)" >apt.conf && \
	  { apt-get -qq -c apt.conf update; apt-get -qq -c apt.conf download python3-pip-whl; } && \
	  dpkg-deb --extract python3-pip-whl*.deb . && wheel=$$(echo usr/share/python-wheels/pip-*.whl) && \
	  "$(CURDIR)/$(BIN)/python" "$$wheel/pip" install --quiet --no-index "$$wheel" \
	) || { echo "Could not get pip. Run: apt-get install python3-venv" >&2; exit 1; }; fi

PYTHON ?= python3
BIN := .venv/bin
INPUTS := pyproject.toml requirements.txt
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.txt

.PHONY: install demo lint test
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

# More workers than cores: the lab's tests mostly wait.
test: lint
	$(BIN)/pytest -n 4 --dist worksteal

$(BIN)/overlay: $(INPUTS) | $(BIN)/pip
	$(PIP_INSTALL) --editable .
	@touch $@

.venv/dev-tools: $(BIN)/overlay
	$(PIP_INSTALL) --editable '.[dev]'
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

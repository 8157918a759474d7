# `make` quantises a model, builds the firmware once, retrains the model, and has demo.py run it all under QEMU.
# Debian: apt-get install make cmake gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm

EMX_CGEN ?= emx-cgen
PYTHON ?= python
BUILD ?= build
# An update is compiled with the firmware's flags, and `verify --board` is given all but those that start with --emit.
FLAGS = --model-name shapes --target cortex-m4 --input-dim batch=1 --updatable --watchdog 10000
EMIT = --emit-selftest --emit-board-runner

.PHONY: run
run: $(BUILD)/firmware.elf $(BUILD)/update/shapes.bin $(BUILD)/test.npz
	$(PYTHON) demo.py $(BUILD) $(EMX_CGEN) $(FLAGS)

$(BUILD)/calibration.npz:
	$(PYTHON) ../draw_shapes.py $@ 200

$(BUILD)/test.npz:
	$(PYTHON) ../draw_shapes.py $@ 8

$(BUILD)/factory.onnx: ../shapes.onnx $(BUILD)/calibration.npz
	$(PYTHON) ../quantize.py $^ $@

$(BUILD)/update.onnx: $(BUILD)/calibration.npz
	$(PYTHON) ../train_shapes.py $(BUILD)/retrained.onnx --steps 200
	$(PYTHON) ../quantize.py $(BUILD)/retrained.onnx $< $@

$(BUILD)/shapes/shapes.c: $(BUILD)/factory.onnx
	$(EMX_CGEN) package $< $(@D) --for cmake $(FLAGS) $(EMIT)

$(BUILD)/update/shapes.bin: $(BUILD)/update.onnx
	$(EMX_CGEN) compile $< $(@D)/shapes.c $(FLAGS) $(EMIT)

$(BUILD)/firmware.elf: CMakeLists.txt main.c board.c board.h board.ld $(BUILD)/shapes/shapes.c
	cmake -B $(BUILD)
	cmake --build $(BUILD) --clean-first
	arm-none-eabi-size $@

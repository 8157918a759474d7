# `make` compiles the model, builds the firmware, and runs it under QEMU.
# Debian: apt-get install make gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm

EMX_CGEN ?= emx-cgen
BUILD ?= build
MODEL = ../shapes.onnx
CPU = -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mthumb -mfloat-abi=hard

.PHONY: run
run: $(BUILD)/firmware.elf
	qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -semihosting -kernel $< </dev/null

$(BUILD)/shapes.c: $(MODEL)
	$(EMX_CGEN) compile $< $@ --target cortex-m4 --input-dim batch=1 --max-ram 28K --max-flash 120K

$(BUILD)/firmware.elf: main.c board.c board.h board.ld $(BUILD)/shapes.c
	arm-none-eabi-gcc $(CPU) -O2 -Wall -Wextra -I$(BUILD) -DSHAPES_NO_STATIC_WORKSPACE $(filter %.c,$^) \
	    --specs=nano.specs -nostartfiles -T board.ld -lm -o $@
	arm-none-eabi-size $@

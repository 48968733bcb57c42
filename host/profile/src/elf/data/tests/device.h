namespace hw {
struct Device {
    virtual void reset();
    int irq = 0;
};
}

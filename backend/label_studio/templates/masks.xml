<View>
  <Header size="6" style="font-size: 14px; font-weight: normal" value="Turn on Auto-Annotation, take the purple tool (M), and click or box an object. Wrong label? Choose the right one, then accept with the tick below. To draw by hand, choose a label first."/>
  <BrushLabels name="mask" toName="image" smart="false">
    $labels
  </BrushLabels>
  <Image name="image" value="$$image" zoom="true" zoomControl="true" maxHeight="calc(100vh - 345px)"/>
  <KeyPoint name="point" toName="image" smart="true" smartOnly="true" strokeWidth="5"/>
  <Rectangle name="prompt_box" toName="image" smart="true" smartOnly="true"/>
  <TextArea name="text" toName="image" placeholder="Or type what to find, with no label selected, and press Enter" showSubmitButton="false"/>
</View>
